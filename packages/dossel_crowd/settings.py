"""What an organiser chooses for a campaign."""

from dataclasses import dataclass

from dossel.errors import InputError
from dossel_crowd.consensus import CERTAINTY, RULES, Rule

MAX_CHIPS = 500_000
MAX_TEXT = 2000


@dataclass(frozen=True)
class Settings:
    name: str
    guidance: str = ""
    """Shown to volunteers above the standard guidance."""
    rule: str = RULES[0]
    certainty: float = CERTAINTY
    pool: int = 2000
    """Chips that are open to the draw at a time."""
    most_votes: int = 25
    """A chip that is not settled by then is contested."""
    audit: int = 200
    """Settled chips that experts check."""

    def __post_init__(self) -> None:
        Rule(self.rule, self.certainty)
        check_text("--name", self.name, 1, 200)
        check_text("--guidance", self.guidance, 0, MAX_TEXT)
        for key, least in ("pool", 1), ("most_votes", 6), ("audit", 1):
            if not least <= (value := getattr(self, key)) <= MAX_CHIPS:
                option = key.replace("_", "-")
                raise InputError(f"--{option} is {value}. Give {least} to {MAX_CHIPS:,}.")

    @property
    def consensus(self) -> Rule:
        return Rule(self.rule, self.certainty)


def check_text(what: str, text: str, least: int, most: int) -> None:
    """Neither database takes a NUL, or the undecodable bytes of a file name."""
    storable = "\0" not in text and text.encode(errors="ignore").decode() == text
    if not (storable and least <= len(text.strip()) and len(text) <= most):
        raise InputError(f"{what} is {text!r:.80}. Give {least} to {most:,} characters of text.")
