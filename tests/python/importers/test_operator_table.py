from scripts.write_operator_table import PAGE, current_page


def test_the_table_in_the_docs_is_current():
    assert PAGE.read_text() == current_page(), "run scripts/write_operator_table.py"
