"""Makes a failing script short."""


def shrink(script, still_fails):
    """Remove ever smaller runs of steps, for as long as the script fails without them."""
    size = len(script) // 2
    while size:
        length = len(script)
        # Going from the end first drops all the steps that came after the fault.
        for end in range(length, 0, -size):
            shorter = script[: max(end - size, 0)] + script[end:]
            if still_fails(shorter):
                script = shorter
        if size > 1 or len(script) == length:
            size //= 2
    return script
