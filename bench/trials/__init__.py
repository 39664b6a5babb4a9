"""The code that is timed: each function is one tool doing one piece of work, in a worker process.

A trial imports its tool inside the function, so that no tool is charged for another's memory and
a peer's environment needs only that peer.
"""
