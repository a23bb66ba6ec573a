"""What a suggested command needs, besides its own words, to reach the store that these settings lead to."""

import os
import shlex
from pathlib import Path

from scrapy.settings import BaseSettings
from scrapy.utils.conf import closest_scrapy_cfg, get_config

from scrapy_history.errors import UsageError
from scrapy_history.rules.commands import Commands
from scrapy_history.settings import store_address, typed_settings
from scrapy_history.store.bodies import open_cold_store
from scrapy_history.store.full_address import full_address

_MODULE = "SCRAPY_SETTINGS_MODULE"


def commands_for(settings: BaseSettings, anywhere: bool = False) -> Commands:
    """Commands for this directory, which leave only the project's default store unnamed, or for `anywhere`.

    Those go to the project first: it has the spiders, the declarations, the receivers and the passwords.
    """
    config, typed = closest_scrapy_cfg(), typed_settings(settings)
    lead = f"cd {shlex.quote(str(Path(config).parent))} && " if config and anywhere else ""
    module = os.environ.get(_MODULE)
    if config and module and module != get_config().get("settings", "default", fallback=None):
        lead += f"{_MODULE}={shlex.quote(module)} "
    # Even in settings.py, HISTORY_STORE may come from a variable that the next command won't have.
    is_default = config and not (anywhere or lead or settings.get("HISTORY_STORE") or "BOT_NAME" in typed)
    cold = {}
    if typed.get("HISTORY_COLD_STORE"):
        place = open_cold_store(
            str(typed["HISTORY_COLD_STORE"]), {"AWS_ENDPOINT_URL": settings.get("AWS_ENDPOINT_URL")}
        )
        cold["HISTORY_COLD_STORE"] = place.address
        if place.endpoint:
            cold["AWS_ENDPOINT_URL"] = place.endpoint
        if typed.get("AWS_REGION_NAME"):
            cold["AWS_REGION_NAME"] = str(typed["AWS_REGION_NAME"])
    return Commands(None if is_default else full_address(store_address(settings)), cold, lead)


def with_own_password(address: str, settings: BaseSettings) -> str:
    """The project's HISTORY_STORE if `address` is that URL as commands show it, less its password."""
    own = settings.get("HISTORY_STORE")
    if not (isinstance(own, str) and "://" in own):
        return address
    try:
        return own if full_address(own) == address else address
    except UsageError:  # the project's address is wrong, and this one may be the way round that
        return address
