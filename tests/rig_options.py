"""`pytest --rig RIG`. A plugin, since pytest would parse a rig's path as a test path before loading any conftest."""


def pytest_addoption(parser):
    parser.addoption("--rig", help="run only the drivers' contract, on this rig: a file or a built-in name")
    parser.addoption("--allow-motion", action="store_true", help="with --rig, power real robots and move them a little")


def pytest_ignore_collect(collection_path, config):
    if config.getoption("rig") and collection_path.name.startswith("test_"):
        return collection_path.parent.name != "contract" or None
    return None
