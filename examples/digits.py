"""A scikit-learn classifier of handwritten digits, brought in through ONNX. Needs `pip install skl2onnx`."""

import numpy as np
from common import ON_GPU, compare, timed, to_numpy, xp
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rawfuse as rf

images, labels = load_digits(return_X_y=True)
images = images.astype(np.float32)
pipeline = make_pipeline(StandardScaler(), MLPClassifier((128, 64), random_state=0)).fit(images[::2], labels[::2])

model = rf.from_onnx(to_onnx(pipeline, images[:1])).eval()
print(model)
right = to_numpy(model(xp.asarray(images[1::2])).argmax(1)) == labels[1::2]
print(f"{right.mean():.1%} of the unseen digits are right")

many = np.resize(images, (1_000_000 if ON_GPU else 5000, 64))
x = xp.asarray(many)
ours = timed(f"rawfuse on {xp.__name__}, {len(x)} images", lambda: model(x))
theirs = timed("scikit-learn", lambda: pipeline.predict_proba(many))
compare("each probability", ours, theirs, 1e-5)
