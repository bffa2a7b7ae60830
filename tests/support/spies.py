"""Seeing which calls reach a kernel."""

from numba_act._dispatch import call


def spy_on_runners(monkeypatch, note=lambda: True):
    """A list that gets `note()` each time a runner runs."""
    seen, new_runner = [], call.new_runner

    def spying(*arguments):
        runner = new_runner(*arguments)
        run, runner.guarded = runner.run, lambda *_: lambda *_: None  # a shortcut would go round the spy
        runner.run = lambda *given: seen.append(note()) or run(*given)
        return runner

    monkeypatch.setattr(call, "_runners", call.new_memo())
    monkeypatch.setattr(call, "_shortcuts", call.new_memo())
    monkeypatch.setattr(call, "new_runner", spying)
    return seen
