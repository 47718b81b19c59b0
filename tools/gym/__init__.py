"""Gymnasium environments on the virtual clock. Importing this package registers them."""

try:
    import gymnasium
except ModuleNotFoundError as error:
    message = "the environments need Gymnasium, which is an extra. In the clone, run: pip install -e '.[gym]'"
    raise ModuleNotFoundError(message, name=error.name) from None

# The two default wrappers would add a tenth to a step's time. The environment checks its own calls.
gymnasium.register(
    "Steadyhand/ContinuumReach-v0", f"{__name__}.reach:ContinuumReachEnv", order_enforce=False, disable_env_checker=True
)
