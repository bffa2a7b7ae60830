"""Train a small NumPy network on scikit-learn's digits, with a layer norm and an activation that learns its shape."""

import sys
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import numba_act as na

HIDDEN, CLASSES = 128, 10
EPOCHS, BATCH, LEARNING_RATE = 30, 32, 0.2
REQUIRED_ACCURACY = 0.95


@na.activation
def leaky_swish(x: Any, sharpness: Any = 1.0, leak: Any = 0.0) -> Any:
    """This formula is all there is: its kernels, and its gradients by x and by both parameters, are derived."""
    return x * (leak + (1 - leak) * na.sigmoid(sharpness * x))


class Network(NamedTuple):
    """The weights of one hidden layer and the output layer, or their gradients."""

    w1: np.ndarray
    gain: np.ndarray  # the norm's weight
    b1: np.ndarray
    w2: np.ndarray
    b2: np.ndarray
    sharpness: np.ndarray  # one for each hidden unit
    leak: np.ndarray


def random_network(pixels: int, rng: np.random.Generator) -> Network:
    def weights(inputs: int, outputs: int) -> np.ndarray:
        return rng.standard_normal((inputs, outputs), np.float32) / inputs**0.5

    return Network(
        w1=weights(pixels, HIDDEN),
        gain=np.ones(HIDDEN, np.float32),
        b1=np.zeros(HIDDEN, np.float32),
        w2=weights(HIDDEN, CLASSES),
        b2=np.zeros(CLASSES, np.float32),
        sharpness=np.ones(HIDDEN, np.float32),
        leak=np.zeros(HIDDEN, np.float32),
    )


def forward(net: Network, images: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    z = images @ net.w1
    normed = na.layer_norm(z, net.gain, net.b1)
    hidden = leaky_swish(normed, net.sharpness, net.leak)
    return z, normed, hidden, hidden @ net.w2 + net.b2


def loss_and_gradients(net: Network, images: np.ndarray, labels: np.ndarray) -> tuple[float, Network]:
    z, normed, hidden, logits = forward(net, images)
    losses = na.cross_entropy(logits, labels)
    d_losses = np.full_like(losses, 1 / len(losses))  # the loss is their mean
    d_logits = na.cross_entropy.backward(d_losses, logits, labels)
    d_normed, d_sharpness, d_leak = leaky_swish.backward(d_logits @ net.w2.T, normed, net.sharpness, net.leak)
    dz, d_gain, db1 = na.layer_norm.backward(d_normed, z, net.gain, net.b1)
    gradients = Network(images.T @ dz, d_gain, db1, hidden.T @ d_logits, d_logits.sum(axis=0), d_sharpness, d_leak)
    return float(losses.mean()), gradients


def train_epoch(net: Network, images: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> float:
    """One pass of stochastic gradient descent, in place. Returns the mean loss."""
    losses = []
    for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
        loss, gradients = loss_and_gradients(net, images[batch], labels[batch])
        for weights, gradient in zip(net, gradients, strict=True):
            weights -= LEARNING_RATE * gradient
        losses.append(loss)
    return float(np.mean(losses))


def accuracy(net: Network, images: np.ndarray, labels: np.ndarray) -> float:
    *_, logits = forward(net, images)
    return float(np.mean(logits.argmax(axis=1) == labels))


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    images, held_out_images, labels, held_out_labels = train_test_split(
        (pixels / 16).astype(np.float32), digits, test_size=0.25, stratify=digits, random_state=0
    )
    rng = np.random.default_rng(0)
    net = random_network(images.shape[1], rng)

    print("\nNumPy does this network's matrix products, and numba_act its layer norm, activation and loss.")
    print(f"Training on {len(images)} digits, with {len(held_out_images)} held out", flush=True)
    for epoch in range(1, EPOCHS + 1):
        loss = train_epoch(net, images, labels, rng)
        if epoch == 1 or epoch % 5 == 0:
            print(
                f"epoch {epoch:2}  loss {loss:.4f}  training accuracy {accuracy(net, images, labels):.1%}", flush=True
            )

    for name, start, learned in (("sharpness", 1, net.sharpness), ("leak", 0, net.leak)):
        print(f"Each unit's {name} began at {start}, and now lies between {learned.min():.2f} and {learned.max():.2f}")
    score = accuracy(net, held_out_images, held_out_labels)
    print(f"Held-out accuracy: {score:.1%}")
    if score < REQUIRED_ACCURACY:
        sys.exit(f"That is below the {REQUIRED_ACCURACY:.0%} that this network should reach.")


if __name__ == "__main__":
    main()
