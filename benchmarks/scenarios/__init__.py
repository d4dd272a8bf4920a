"""Each scenario has `measure(bench)`, which records samples, and `goals(results)`, which judges them."""
