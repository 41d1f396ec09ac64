"""glmctl: from hosts with only SSH and Docker to a multi-node training run."""
