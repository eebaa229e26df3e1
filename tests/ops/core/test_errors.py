from itertools import count

from opwire_ops.core.errors import suggest, unknown_field


def test_a_suggestion_ends_however_many_names_there_are():
    assert suggest("node_l", (f"node_{number}" for number in count())).startswith("; did you mean 'node_")


def test_an_unknown_field_lists_a_few_of_many():
    message = str(unknown_field("wrong", [f"output_{number}" for number in range(5000)]))
    assert "output_0, output_1" in message
    assert len(message) < 400
