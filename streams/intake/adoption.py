"""Creates the experiments and arms that impressions name, where a template allows it."""

import asyncio
from collections.abc import Collection, Mapping

from selector.errors import AdpickError, TooLarge, Unavailable
from selector.kafka.control import ControlLog


async def adopt_all(control: ControlLog, lacking: Mapping[str, Collection[str]]) -> dict[str, str]:
    """Takes each experiment's unknown arms, oldest first. Returns why some were refused."""
    names = [name for name in lacking if control.template_for(name)]
    refusals = await asyncio.gather(*(_adopt(control, name, lacking[name]) for name in names))
    return {name: refusal for name, refusal in zip(names, refusals, strict=True) if refusal}


async def _adopt(control: ControlLog, name: str, arms: Collection[str]) -> str | None:
    try:
        await control.adopt(name, arms)
    except Unavailable:
        raise
    except AdpickError as error:
        if (allowed := await _allowed(control, name, arms)) and allowed != list(arms):
            await _adopt(control, name, allowed)
        return str(error)
    return None


async def _allowed(control: ControlLog, name: str, arms: Collection[str]) -> list[str]:
    """One bad name, or one arm too many, must not keep the others out."""
    allowed: list[str] = []
    for arm in arms:
        await asyncio.sleep(0)
        try:
            control.preview(name, [*allowed, arm])
        except TooLarge:
            break
        except AdpickError:
            continue
        allowed.append(arm)
    return allowed
