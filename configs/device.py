"""The keys that every device's table has, and the validation of its driver."""

import functools
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, Field, ValidationInfo, create_model, field_validator, model_validator
from pydantic.fields import FieldInfo

from .driver_settings import replace_setting_paths, validate_driver_settings
from .drivers import (
    DEFAULT_DRIVER,
    DRIVERS,
    check_driver_spec,
    is_built_in_driver,
    load_checked_driver_class,
    load_driver_class,
)
from .errors import InputError, KeyValueError
from .kinds import load_kind
from .plugins import describe_exception
from .section import Section, resolve_source_path


class DeviceConfig(Section):
    """A built-in driver's settings are a table named after it, as in `[arm.elite]`. The driver declares its keys."""

    model_config = ConfigDict(extra="allow")  # `_validate_driver` refuses what no driver declares
    KIND: ClassVar[str]

    name: str = Field(default="", exclude=True)
    kind: str = ""
    """Required unless the table is named after its kind."""
    driver: str = DEFAULT_DRIVER
    """A built-in driver, or a lab's own: `FILE.py:Class`, `module:Class`, or a name that a package registers."""
    driver_settings: dict[str, Any] = Field(default_factory=dict)
    """The settings of a lab's own driver."""
    driver_properties: dict[str, Any] = Field(default_factory=dict)
    emulate: bool = False
    """Have `run` and `demo` start an emulator for the real driver to talk to."""
    rate_hz: Annotated[float, Field(ge=1, le=20_000)]
    """The rate of this device's loop."""

    @property
    def loop_name(self) -> str:
        return load_kind(self.kind).LOOP_NAME or self.name

    @property
    def is_robot(self) -> bool:
        return load_kind(self.kind).IS_ROBOT

    @property
    def is_simulated(self) -> bool:
        """Whether the driver declares `SIMULATED`."""
        return bool(self.driver_properties.get("simulated"))

    @property
    def is_real(self) -> bool:
        """Whether the device is neither simulated nor emulated."""
        return not (self.is_simulated or self.emulate)

    @property
    def settings_key(self) -> str:
        """The dotted key of the driver's table, for messages."""
        return f"{self.name}.{self.driver if is_built_in_driver(self.kind, self.driver) else 'driver_settings'}"

    def qualify_name(self, ring_name: str) -> str:
        """Return `DEVICE/ring_name`, or just `ring_name` if no other device of this kind could be meant."""
        return ring_name if self.name == self.kind or self.name != self.loop_name else f"{self.name}/{ring_name}"

    def load_driver_settings(self) -> Any:
        """Return an instance of the driver's `SETTINGS`. This imports the driver."""
        if self.driver in (self.model_extra or {}):
            return getattr(self, self.driver)
        model = load_driver_class(self.kind, self.driver).SETTINGS
        return validate_driver_settings(model, self.driver_settings, self.name, self.driver, device=self)

    @classmethod
    def get_all_fields(cls) -> dict[str, FieldInfo]:
        """Omits the two fields that validation fills in: `name`, and the driver's `get_properties`."""
        fields = {key: field for key, field in cls.model_fields.items() if key not in ("name", "driver_properties")}
        return fields | _build_driver_tables_model(cls.KIND, _list_drivers_with_tables(cls.KIND)).model_fields

    @field_validator("name", "kind")
    @classmethod
    def _default_to_kind(cls, value: str) -> str:
        return value or cls.KIND

    @field_validator("driver")
    @classmethod
    def _resolve_driver_file(cls, driver: str, info: ValidationInfo) -> str:
        check_driver_spec(driver)
        return str(resolve_source_path(Path(driver), info)) if ".py:" in driver else driver

    @model_validator(mode="after")
    def _validate_driver(self, info: ValidationInfo) -> Self:
        """A lab's driver is code, so it is imported only if the context's `may_import_driver(name)` allows it.

        A rig from a recording or a socket keeps the properties that were stored with it.
        """
        context = dict(info.context or {})
        may_import_driver = context.pop("may_import_driver", lambda name: False)
        self._validate_built_in_tables(context)
        if is_built_in_driver(self.kind, self.driver) or may_import_driver(self.name):
            self._validate_driver_class(info, context)
        return self

    def _validate_built_in_tables(self, context: dict[str, Any]) -> None:
        """The driver in use always has its table. Its validators find this device in their context."""
        assert self.model_extra is not None
        driver_names = _list_drivers_with_tables(self.kind)
        tables = dict(self.model_extra)
        if self.driver in driver_names:
            tables.setdefault(self.driver, {})
            if self.driver_settings:
                raise ValueError(f"driver_settings: the settings of {self.driver} go in [{self.name}.{self.driver}]")
        if tables:
            model = _build_driver_tables_model(self.kind, tuple(name for name in driver_names if name in tables))
            self.model_extra.update(model.model_validate(tables, context={**context, "device": self}))
            self.model_fields_set.update(tables)

    def _validate_driver_class(self, info: ValidationInfo, context: dict[str, Any]) -> None:
        try:
            driver_class = load_checked_driver_class(self.kind, self.driver)
        except InputError as error:
            raise KeyValueError("driver", str(error)) from None
        try:
            if not is_built_in_driver(self.kind, self.driver):
                settings = validate_driver_settings(
                    driver_class.SETTINGS,
                    self.driver_settings,
                    self.name,
                    driver_class.__name__,
                    **context,
                    device=self,
                )
                self.driver_settings.update(
                    replace_setting_paths(settings, lambda key, path: resolve_source_path(path, info))
                )
                self.model_fields_set.update(["driver_settings"] if self.driver_settings else [])
            properties = driver_class.get_properties(self)
        except ValueError:
            raise
        except Exception as error:  # a lab's validators may raise anything
            raise KeyValueError("driver", f"{self.driver} raised {describe_exception(error)}") from None
        self.driver_properties.clear()
        self.driver_properties.update(properties)
        self.model_fields_set.add("driver_properties")


def _list_drivers_with_tables(kind_name: str) -> tuple[str, ...]:
    return tuple(name for name in DRIVERS.get(kind_name, ()) if name != DEFAULT_DRIVER)


@functools.cache
def _build_driver_tables_model(kind_name: str, driver_names: tuple[str, ...]) -> type[Section]:
    fields: dict[str, Any] = {}
    for driver_name in driver_names:
        settings = load_driver_class(kind_name, driver_name).SETTINGS
        fields[driver_name] = settings, Field(description=settings.__doc__)
    return create_model("DriverTables", __base__=Section, **fields)
