"""A spec's layers as a network: shapes, sizes and remarks, without Keras."""
