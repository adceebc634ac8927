"""Commands' work on a deployment from outside its loop: erasing, retraining, restoring and sending."""
