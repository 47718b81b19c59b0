"""The built-in predictors: each name in a rig, and its class under `models/prediction/`."""

PREDICTORS = {
    "adaptive": "adaptive:Adaptive",
    "kalman": "kalman:Kalman",
    "hold": "predictor:Hold",
}
