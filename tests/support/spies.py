"""Seeing which calls reach a kernel."""

from numba_act._dispatch import call


def spy_on_runners(monkeypatch, note=lambda: True):
    """A list that gets `note()` each time a runner runs."""
    seen, new_runner = [], call.new_runner

    def spying(*arguments):
        runner = new_runner(*arguments)
        return lambda *given: seen.append(note()) or runner(*given)

    monkeypatch.setattr(call, "_runners", {})
    monkeypatch.setattr(call, "new_runner", spying)
    return seen
