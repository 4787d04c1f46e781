"""What a start with a full cache loads."""

import numpy as np
from paddle_files import X, save_layer
from processes import run


def test_a_second_run_of_a_model_loads_no_compiler_importer_or_cuda(tmp_path):
    model = save_layer(tmp_path / "__model__")
    np.save(x := tmp_path / "x.npy", X)
    script = f"""
        from fluid.tools import command
        command.main(["run", {str(model)!r}, "--input", {str(x)!r}])
        costly = ("xdsl", "google.protobuf", "fluid.runtime.cuda_device")
        print([name for name in costly if name in sys.modules])
        """
    printed = "y: f32[2, 2]\n  [[4.5 1. ]\n   [8.5 2. ]]\n"
    assert run(script) == f"{printed}['xdsl', 'google.protobuf']"
    assert run(script) == f"{printed}[]"
