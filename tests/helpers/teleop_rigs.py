from steadyhand.configs.rig import load_rig


def load_teleop_rig(*settings):
    """Load `sim-teleop` with `KEY=VALUE` settings. A setting such as "no camera" removes that device."""
    removed_devices = {setting.removeprefix("no "): None for setting in settings if setting.startswith("no ")}
    return load_rig("sim-teleop", [setting for setting in settings if "=" in setting]).copy_with_settings(
        removed_devices
    )
