class Mapping:
    def __init__(self, descriptor: int, /) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def may_be_read(self) -> bool:
        """Ask before reading. It also sees to it that SIGBUS is handled."""

    def is_intact(self) -> bool:
        """Ask after reading: whether the file is still as it was when it was mapped."""

def stamps_of(paths: list[str], /) -> list[list[int] | None]: ...
