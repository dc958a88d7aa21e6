import pytest

WORDS = ["cough", "fever", "rash"]


@pytest.mark.parametrize(
    ("name", "cell", "fault"),
    [
        ("ref", lambda n: f"A{n}", "identifier"),
        ("ref", lambda n: 4_000_000 + n, "identifier"),
        ("ref", lambda n: f"of patient {n // 3}", "identifier"),
        ("Patient Name", lambda n: "Ann", "identifier"),
        ("site", lambda n: "main", "is constant"),
        ("site", lambda n: "", "is empty"),
        ("summary", lambda n: f"Has {WORDS[n % 3]}", "repeats the text"),
        ("age", lambda n: 20 + n, None),
        ("unit", lambda n: ["surgery", "urology"][n % 2], None),
    ],
)
def test_a_useless_field_is_pointed_out(read, name, cell, fault):
    rows = "".join(f"{n // 3},Has {WORDS[n % 3]} on day {n},{cell(n)}\n" for n in range(60))
    warnings = read(f"patient_id,text,{name}\n{rows}", metadata=[name])[0].warnings()
    assert [fault in warning for warning in warnings] == ([True] if fault else [])
