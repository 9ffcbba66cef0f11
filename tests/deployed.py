"""Small models in other runtimes' formats, and each runtime called as its own docs show."""

import keras
import numpy as np
import tensorflow as tf
import torch


def keras_map():
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Conv2D(4, 3, padding="same", activation="relu"),
        keras.layers.Conv2D(3, 1),
    ]
    return keras.Sequential([keras.Input((9, 13, 3)), keras.layers.Rescaling(4, -2), *layers])


def torch_net(is_map, seed=0):
    torch.manual_seed(seed)
    body = [torch.nn.Conv2d(3, 4, 3, padding=1), torch.nn.BatchNorm2d(4), torch.nn.ReLU()]
    body[1].running_var.fill_(0.01)
    head = [torch.nn.Flatten(), torch.nn.Dropout(), torch.nn.Linear(4 * 9 * 13, 7)]
    return torch.nn.Sequential(*body, *([torch.nn.Conv2d(4, 3, 1)] if is_map else head)).eval()


def _channels_first(call):
    def run(images):
        output = call(np.ascontiguousarray(images.transpose(0, 3, 1, 2)))
        return output.transpose(0, 2, 3, 1) if output.ndim == 4 else output

    return run


def in_torch(module):
    return _channels_first(lambda images: module(torch.tensor(images)).detach().numpy())


def as_onnx(module, path, images):
    example = torch.tensor(images[:1].transpose(0, 3, 1, 2))
    axes = {"images": {0: "batch"}}
    torch.onnx.export(
        module, example, path, dynamo=False, input_names=["images"], dynamic_axes=axes
    )
    return path


def quantised_onnx(source, path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(source, path, weight_type=QuantType.QUInt8)
    return path


def in_onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return _channels_first(
        lambda images: np.concatenate([session.run(None, {"images": x[None]})[0] for x in images])
    )


def as_tflite(model, path, examples=None):
    """With `examples`, all in int8."""
    spec = tf.TensorSpec([1, *model.input_shape[1:]])
    function = tf.function(lambda images: model(images), autograph=False).get_concrete_function(
        spec
    )
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    if examples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image[None]] for image in examples)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    return path


def in_litert(path):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (given,), (made,) = interpreter.get_input_details(), interpreter.get_output_details()

    def one(image):
        scale, zero = given["quantization"]
        image = np.round(image / scale + zero) if scale else image
        interpreter.set_tensor(given["index"], image[None].astype(given["dtype"]))
        interpreter.invoke()
        output, (scale, zero) = interpreter.get_tensor(made["index"])[0], made["quantization"]
        return (output.astype(np.float32) - zero) * scale if scale else output

    return lambda images: np.stack(list(map(one, images)))
