"""Compile each kernel only as far as LLVM IR. An entry point, which Python calls, links that IR and optimises it once.

For every function, numba builds two wrappers, optimises it together with all its callees, and emits machine code for
them all. That work grows with the square of the call depth, and only the entry points' machine code is ever run.
"""

import copy
import pickle
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler, compiler_machinery, registry, serialize, typed_passes, types
from numba.core.environment import Environment

from . import kernel_analysis  # noqa: F401  (replaces numba's functions)
from .kernel_cache import KernelCache
from .kernel_indexing import IndexingLower

# Every compiler pass formats the argument types for an event, and a record's `repr` walks all its fields.
types.Record.__repr__ = types.Record.__str__  # type: ignore[method-assign]


class _IrLibrary(codegen.JITCodeLibrary):
    """The IR of a kernel and of its callees. It is never loaded into the execution engine."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self.codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self.codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _EntryPointLibrary(codegen.JITCodeLibrary):
    def _get_module_for_linking(self) -> llvm.ModuleRef:
        """Nothing links an entry point, so the cache keeps only its wrapper's name, and need not parse its IR."""
        names = [function.name for function in self.get_defined_functions() if function.name.startswith("_ZN7cpython")]
        return llvm.parse_assembly("\n".join(f'@"{name}" = global i8 0' for name in names))


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _IrLowering(typed_passes.NativeLowering):
    _name = "ir_lowering"
    lowering_class = IndexingLower

    def run_pass(self, state: Any) -> bool:
        state.library = _IrLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        state.flags.no_compile = True
        super().run_pass(state)
        state.library.finalize()
        return True


class _IrCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_IrLowering if step is typed_passes.NativeLowering else step, text) for step, text in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, func: Any) -> compiler.CompileResult:
        result = super().compile_extra(func)
        # numba uses it as a key only, and deletes that key with the dispatcher. So equal kernels cannot share one.
        result = result._replace(entry_point=object())
        result.target_context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


class _IrCache(KernelCache):
    def encode_result(self, result: compiler.CompileResult) -> bytes:
        result.fndesc.typemap = None
        result.fndesc.calltypes = None
        fields = {
            "fndesc": result.fndesc,
            "signature": result.signature,
            "environment": result.environment,
            "referenced_envs": result._find_referenced_environments(),
        }
        return serialize.dumps((result.library._final_module.as_bitcode(), result.target_context.enable_nrt, fields))

    def decode_result(self, payload: bytes, target_context: Any) -> compiler.CompileResult:
        bitcode, counts_references, fields = pickle.loads(payload)
        library = _IrLibrary(target_context.codegen(), fields["fndesc"].qualname)
        library._final_module = llvm.parse_bitcode(bitcode)
        library._finalize_final_module()
        return compiler.compile_result(
            entry_point=object(),
            library=library,
            objectmode=False,
            target_context=target_context.subtarget(enable_nrt=counts_references),
            **fields,
        )


class _IrDispatcher(registry.CPUDispatcher):
    def add_overload(self, result: compiler.CompileResult) -> None:
        self.overloads[tuple(result.signature.args)] = result


class _EntryPointCompiler:
    """Has the interface of the compiler that numba's dispatcher calls."""

    def __init__(self, ir_dispatcher: _IrDispatcher) -> None:
        self._ir_dispatcher = ir_dispatcher
        self.fold_argument_types = ir_dispatcher._compiler.fold_argument_types

    def compile(self, argument_types: tuple[types.Type, ...], return_type: None) -> compiler.CompileResult:
        self._ir_dispatcher.compile(argument_types)
        result = self._ir_dispatcher.overloads[tuple(argument_types)]
        context = result.target_context
        library = _EntryPointLibrary(context.codegen(), result.library.name)
        library.enable_object_caching()
        library.add_linking_library(result.library)
        # The wrapper keeps its result's dtype in an environment. numba loads one environment for each name, and the
        # IR's was cached without that constant, so the wrapper needs a name of its own.
        descriptor = copy.copy(result.fndesc)
        descriptor.env_name += "_wrapper"
        wrapper_environment = Environment.from_fndesc(descriptor)
        releases_gil = self._ir_dispatcher.targetoptions.get("nogil", False)
        with context.push_code_library(library):
            context.create_cpython_wrapper(library, descriptor, wrapper_environment, None, releases_gil)
        entry_point = context.get_executable(library, descriptor, wrapper_environment)
        for environment in result._find_referenced_environments():  # a callee needs its own to call `print`
            library.codegen.set_env(environment.env_name, environment)
        return result._replace(
            library=library,
            entry_point=entry_point,
            fndesc=descriptor,
            environment=wrapper_environment,
            type_annotation="",
            metadata=None,
        )


class KernelDispatcher(registry.CPUDispatcher):
    """Python calls this dispatcher. A call from another kernel resolves to the dispatcher of its IR."""

    def __init__(self, function: Any, options: dict[str, Any], salt: bytes) -> None:
        options = {"nopython": True, "no_cfunc_wrapper": True, **options}
        super().__init__(function, targetoptions=options)
        ir_options = {**options, "no_cpython_wrapper": True}
        self._ir_dispatcher = _IrDispatcher(function, targetoptions=ir_options, pipeline_class=_IrCompiler)
        self._ir_dispatcher._cache = _IrCache(self._ir_dispatcher, salt)
        self._compiler = _EntryPointCompiler(self._ir_dispatcher)
        self._cache = KernelCache(self, salt)

    @property
    def _numba_type_(self) -> types.Dispatcher:
        return self._ir_dispatcher._type
