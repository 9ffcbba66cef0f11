"""What a Keras 2 file may name: layers and operations that only compute."""


def _names(*lines: str) -> frozenset[str]:
    """`Conv#D` stands for Conv1D, Conv2D and Conv3D."""
    return frozenset(name.replace("#", rank) for name in " ".join(lines).split() for rank in "123")


MODELS = _names("Functional Model Sequential")

# Keras 3 computes these as Keras 2 does, if it accepts their settings.
SHARED_LAYERS = _names(
    "InputLayer Dense Activation ELU LeakyReLU PReLU ReLU Softmax",
    "Conv#D Conv#DTranspose DepthwiseConv1D DepthwiseConv2D SeparableConv1D SeparableConv2D",
    "AveragePooling#D MaxPooling#D GlobalAveragePooling#D GlobalMaxPooling#D",
    "BatchNormalization GroupNormalization LayerNormalization UnitNormalization Normalization",
    "Add Average Concatenate Dot Maximum Minimum Multiply Subtract",
    "Cropping#D Flatten Permute RepeatVector Reshape UpSampling#D ZeroPadding#D Identity",
    "ActivityRegularization AlphaDropout Dropout GaussianDropout GaussianNoise SpatialDropout#D",
    "CenterCrop Rescaling Resizing",
    "RandomBrightness RandomContrast RandomFlip RandomRotation RandomTranslation RandomZoom",
)
SHARED_ACTIVATIONS = _names(
    "elu exponential gelu leaky_relu linear log_softmax mish relu relu6 selu sigmoid silu softmax",
    "softplus softsign swish tanh",
)

# Left out: Lambda and the RNN cell wrappers hold bytecode, the lookup layers open the files that
# they name, and ClassMethod, InstanceMethod and InstanceProperty reach any attribute.
LAYERS = SHARED_LAYERS | _names(
    "AdditiveAttention Attention MultiHeadAttention EinsumDense Embedding Masking ThresholdedReLU",
    "BatchNormalizationV1 BatchNormalizationV2 SyncBatchNormalization",
    "LocallyConnected1D LocallyConnected2D RandomCrop RandomHeight RandomWidth",
    "Bidirectional TimeDistributed ConvLSTM#D GRU GRUCell LSTM LSTMCell RNN SimpleRNN",
    "SimpleRNNCell StackedRNNCells",
)
ACTIVATIONS = SHARED_ACTIVATIONS | {"hard_sigmoid"}
VALUES = _names(
    "Policy PolicyV1 TensorShape __bytes__ __ellipsis__ __numpy__ __slice__ __tensor__ __tuple__"
)

# For TFOpLambda and SlicingOpLambda, by their names under `tf`.
FUNCTIONS = frozenset(
    f"{module}.{name}".lstrip(".")
    for module, names in {
        "": _names(
            "broadcast_to cast clip_by_value concat convert_to_tensor einsum expand_dims fill",
            "gather gather_nd identity norm one_hot ones ones_like pad range rank repeat reshape",
            "reverse roll shape size slice split squeeze stack stop_gradient strided_slice",
            "tensordot tile transpose unstack where zeros zeros_like",
        ),
        "__operators__": _names("add eq getitem ne"),
        "compat.v1": _names(
            "expand_dims gather gather_nd norm pad shape size squeeze transpose where zeros_like",
            "ones_like extract_image_patches nn.depth_to_space nn.space_to_depth nn.softmax",
            "depth_to_space space_to_depth image.resize image.resize_bilinear",
            "image.resize_nearest_neighbor nn.avg_pool nn.max_pool nn.conv2d floor_div",
        ),
        "image": _names(
            "adjust_brightness adjust_contrast central_crop convert_image_dtype",
            "crop_to_bounding_box extract_patches flip_left_right flip_up_down grayscale_to_rgb",
            "hsv_to_rgb pad_to_bounding_box per_image_standardization resize",
            "resize_with_crop_or_pad resize_with_pad rgb_to_grayscale rgb_to_hsv rgb_to_yuv rot90",
        ),
        "linalg": _names("einsum matmul matrix_transpose normalize"),
        "math": _names(
            "abs add add_n argmax argmin ceil cos cumsum divide divide_no_nan equal erf exp floor",
            "floordiv floormod greater greater_equal l2_normalize less less_equal log log1p",
            "logical_and logical_not logical_or maximum minimum multiply negative not_equal pow",
            "reciprocal reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_std",
            "reduce_sum reduce_variance round rsqrt scalar_mul sigmoid sign sin softplus sqrt",
            "square squared_difference subtract tanh truediv",
        ),
        "nn": _names(
            "avg_pool avg_pool2d bias_add conv2d depth_to_space depthwise_conv2d elu gelu",
            "leaky_relu local_response_normalization log_softmax max_pool max_pool2d moments relu",
            "relu6 selu silu softmax softsign space_to_depth",
        ),
    }.items()
    for name in names
)

# For TensorFlowOpLayer, which TensorFlow wrote before 2.4.
OPERATIONS = _names(
    "Abs Add AddN AddV2 AvgPool BatchMatMul BatchMatMulV2 BiasAdd Cast ConcatV2 DepthToSpace Elu",
    "Erf Exp ExpandDims Fill Floor FloorDiv GatherV2 Identity LeakyRelu Log LogSoftmax MatMul Max",
    "MaxPool Maximum Mean Min Minimum MirrorPad Mul Neg Pack Pad PadV2 Pow Prod RealDiv Relu Relu6",
    "Reshape ResizeBilinear ResizeNearestNeighbor ReverseV2 Rsqrt Selu Shape Sigmoid Slice Softmax",
    "Softplus SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze StopGradient",
    "StridedSlice Sub Sum Tanh Tile Transpose Unpack",
)
