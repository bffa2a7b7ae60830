"""Train a small NumPy network on scikit-learn's digits, with an activation that learns its own shape."""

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
    b1: np.ndarray
    w2: np.ndarray
    b2: np.ndarray
    sharpness: np.ndarray  # one for each hidden unit
    leak: np.ndarray


def random_network(pixels: int, rng: np.random.Generator) -> Network:
    def layer(inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
        return rng.standard_normal((inputs, outputs), np.float32) / inputs**0.5, np.zeros(outputs, np.float32)

    return Network(*layer(pixels, HIDDEN), *layer(HIDDEN, CLASSES), np.ones(HIDDEN, "f4"), np.zeros(HIDDEN, "f4"))


def forward(net: Network, images: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    z = images @ net.w1
    hidden = leaky_swish(z, net.sharpness, net.leak, bias=net.b1)  # with the bias, in one pass
    return z, hidden, na.log_softmax(hidden @ net.w2 + net.b2)


def loss_and_gradients(net: Network, images: np.ndarray, labels: np.ndarray) -> tuple[float, Network]:
    z, hidden, log_p = forward(net, images)
    d_log_p = -np.eye(CLASSES, dtype=np.float32)[labels] / len(labels)  # the loss is the mean of -log p(label)
    d_logits = na.log_softmax.backward(d_log_p, y=log_p)
    dz, db1, *d_shape = leaky_swish.backward(d_logits @ net.w2.T, z, net.sharpness, net.leak, bias=net.b1)
    gradients = Network(images.T @ dz, db1, hidden.T @ d_logits, d_logits.sum(axis=0), *d_shape)
    return float(np.vdot(d_log_p, log_p)), gradients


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
    *_, log_p = forward(net, images)
    return float(np.mean(log_p.argmax(axis=1) == labels))


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    images, held_out_images, labels, held_out_labels = train_test_split(
        (pixels / 16).astype(np.float32), digits, test_size=0.25, stratify=digits, random_state=0
    )
    rng = np.random.default_rng(0)
    net = random_network(images.shape[1], rng)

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
