"""Errors for people, sorted by who must act. Each message says what, where and what to do next."""


class HubspokeError(Exception):
    """Something that a user can understand and fix; shown without a traceback."""


class ConfigError(HubspokeError):
    """The team file, an argument or the environment is wrong."""


class Denied(HubspokeError):
    """These credentials lack the right."""


class Unavailable(HubspokeError):
    """The broker cannot be reached, or cannot store more."""


class Malformed(HubspokeError):
    """A stored message is not what its subject promises."""
