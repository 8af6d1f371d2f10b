"""The experiments of Mussmann and Ermon (2016), and `fit` against L-BFGS, on any vector file."""
