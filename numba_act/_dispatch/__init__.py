"""The one way from a call to a kernel: signature, checks, plan, runner."""
