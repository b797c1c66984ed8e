"""Builds and trains Keras models. Import this before TensorFlow, which reads these variables once."""

import os
import platform

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
if platform.machine().lower() in ("x86_64", "amd64"):
    # TensorFlow leaves oneDNN off on some CPUs where it is much the faster.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# The thread that runs a kernel takes a share of its work, instead of sleeping until the pool has done it all.
os.environ.setdefault("TF_ONEDNN_THREADPOOL_USE_CALLER_THREAD", "1")
