"""The pass: weigh every allowed row from its 4-bit code or its float32 product, and sample from those weights."""
