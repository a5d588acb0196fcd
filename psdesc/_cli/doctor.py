"""`psdesc doctor`"""

import click

from psdesc._api.doctor import doctor
from psdesc._base.findings import Report
from psdesc._cli.output import reporting
from psdesc._cli.smoke import device_option, timeout_option
from psdesc._smoke.choices import Device


@click.command("doctor")
@device_option
@timeout_option
@reporting
def command(device: Device, timeout: float | None) -> Report:
    """Test this machine's devices and transports, without any descriptor of yours.

    It gathers sparse rows from two servers, and sums tensors across four ranks. If this passes and a smoke
    run fails, the machine is not to blame.

    \b
    Examples:
      psdesc doctor
      psdesc doctor --device cuda --format json
    """
    return doctor(device=device, timeout=timeout)
