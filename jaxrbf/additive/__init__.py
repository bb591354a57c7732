"""The additive model as people meet it: named columns in, a summary, plots and a model file out."""
