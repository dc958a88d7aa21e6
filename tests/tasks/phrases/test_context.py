import pytest


@pytest.mark.parametrize(
    ("context", "text", "expected"),
    [
        ("negated", "Denies fever, chills, or chest pain.", ["fever", "chills", "chest pain"]),
        ("negated", "Smokes tobacco, no alcohol.", ["alcohol"]),
        ("negated", "fever: none", ["fever"]),
        ("negated", "fever: none\ncough: severe", ["fever"]),
        ("negated", "No fever but a cough. Rash too.", ["fever"]),
        ("negated", "No fever, she has a cough", ["fever"]),
        ("negated", "She doesn't have a cough", ["cough"]),
        ("negated", "Pneumonia was ruled out.", ["pneumonia"]),
        ("negated", "Pneumonia cannot be ruled out.", []),
        ("negated", "No change in the rash", []),
        ("negated", "Non-insulin-dependent diabetes and asthma", []),
        ("negated", "No abscess within the abdomen", ["abscess"]),
        ("negated", "No fever at the time of vaccination", ["fever"]),
        ("negated", "She does not want surgery", []),
        ("negated", "DRAINS: , None.", ["drain"]),
        ("negated", "Swab -ve for influenza, +ve for measles", ["influenza"]),
        ("negated", "NKDA. Takes aspirin", ["drug allergy"]),
        ("relative", "Mother said the rash spread", []),
        ("uncertain", "Cough, possible pneumonia", ["pneumonia"]),
        ("uncertain", "Pneumonia cannot be ruled out.", ["pneumonia"]),
        ("uncertain", "Cough, ?pneumonia", ["pneumonia"]),
        ("historical", "History of asthma and gout, presents with a rash", ["asthma", "gout"]),
        ("historical", "A 3-day history of fever", []),
        ("historical", "PMH: asthma. PLAN: albuterol", ["asthma"]),
        ("relative", "Her mother had breast cancer. She has asthma.", ["breast cancer"]),
        ("relative", "Mother reports a fever", []),
        ("relative", "Family History:\ngout\nAssessment: asthma", ["gout"]),
    ],
)
def test_context(mentions, context, text, expected):
    assert [mention["phrase"] for mention in mentions(text) if mention[context]] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Family History:\nAssessment: asthma", ["assessment"]),
        ("Family History: Assessment: asthma", ["assessment"]),
        ("cough\nMedications\naspirin\n\nPLAN:,rest and insulin", [None, "medications", "plan"]),
        ("PHYSICAL EXAM: HEENT: rash. ABDOMEN: hernia", ["examination"] * 2),
        ("FAMILY HISTORY: gout. TRAVEL DETAILS: malaria", ["family_history", "other"]),
    ],
)
def test_sections(mentions, text, expected):
    assert [mention["section"] for mention in mentions(text)] == expected
