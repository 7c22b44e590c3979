"""Make a GGUF file of a large shape in any encoding, in seconds.

llama-quantize takes minutes for each of the smallest types. Speed does not depend on the weights'
values, so each matrix is filled with blocks drawn at random from its namesake in a tiny model of
the same family, which llama-quantize did write.
"""

import re
from pathlib import Path

import gguf
import numpy as np


def resample(large: Path, tiny: Path, out: Path) -> None:
    source, donors = gguf.GGUFReader(large), {tensor.name: tensor for tensor in gguf.GGUFReader(tiny).tensors}
    writer = gguf.GGUFWriter(out, source.fields["general.architecture"].contents())
    for name, field in source.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), field.types[0], field.types[1] if field.types[1:] else None)
    random = np.random.default_rng(0)
    for tensor in source.tensors:
        if len(tensor.shape) == 1:
            writer.add_tensor(tensor.name, tensor.data)
            continue
        donor = donors[re.sub(r"^blk\.\d+", "blk.0", tensor.name)]
        length, size = gguf.GGML_QUANT_SIZES[donor.tensor_type]
        # Runs of 256 weights, so that plain floats are drawn quickly too.
        runs = donor.data.view(np.uint8).reshape(-1, 256 // length * size)
        drawn = runs[random.integers(len(runs), size=tensor.n_elements // 256)]
        writer.add_tensor(tensor.name, drawn.reshape(int(tensor.shape[1]), -1), raw_dtype=donor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
