"""Reverse-mode differentiation, which turns a graph into the ops of its gradients."""
