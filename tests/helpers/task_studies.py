from steadyhand.tools.study.plan import load_study

SHORT_TASK = 'kind = "touch"\npoints_m = [[0.004, 0]]\nradius_m = 0.003\ndwell_s = 0.1\nwarm_up_s = 0\ntimeout_s = 4'


def write_task_study(directory, tables="", task=SHORT_TASK, rig="sim-teleop"):
    """Write and load a study whose stylus runs at a low rate, which halves its CPU time."""
    path = directory / "task.toml"
    path.write_text(f'rig = "{rig}"\nsettings."stylus.rate_hz" = 250.0\n[task]\n{task}\n{tables}')
    return load_study(path)
