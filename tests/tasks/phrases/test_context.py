"""The contexts and the sections of mentions."""

import pytest

# Long enough to be taken for a line that was wrapped.
WRAPPED = "She was seen in the clinic today and had no sign of acute"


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
        ("negated", "Chest pain, rule out MI", []),
        ("negated", "No change in the rash", []),
        ("negated", "Non-insulin-dependent diabetes and asthma", []),
        ("negated", "No abscess within the abdomen", ["abscess"]),
        ("negated", "No fever at the time of vaccination", ["fever"]),
        ("negated", "She does not want surgery", []),
        ("negated", "DRAINS: , None.", ["drain"]),
        ("negated", "Swab -ve for influenza, +ve for measles", ["influenza"]),
        ("negated", "NKDA. Takes aspirin", ["drug allergy"]),
        ("negated", "Chest x-ray was negative for pneumonia.", ["pneumonia"]),
        ("negated", "Urine: negative for glucose", ["glucose"]),
        ("negated", "He was ruled out for MI", ["myocardial infarction"]),
        ("negated", "Has asthma and gout, troponin is negative.", ["troponin"]),
        ("negated", "Troponin and CXR were negative.", ["troponin", "chest x-ray"]),
        ("negated", "Blood cultures negative, urine culture positive", ["blood culture"]),
        ("negated", "Fever: no\nCough: yes\nRash: denies", ["fever", "rash"]),
        ("negated", "Fever: no  Cough: yes", ["fever"]),
        ("negated", "Fever: No. Rash on arrival", ["fever"]),
        ("negated", "Closed with No. 1 Vicryl", []),
        ("negated", "Non-productive cough, non-healing ulcer, non-tender", ["tender"]),
        ("negated", "Has a cough and is seizure-free", ["seizure"]),
        ("negated", "DOESN'T HAVE FEVER", ["fever"]),
        ("negated", "Nil fever. (-) rash (+) cough", ["fever", "rash"]),
        ("negated", "No fever, lungs clear, abdomen soft", ["fever"]),
        ("negated", "No rash on arms, hands or feet", ["rash"]),
        ("negated", "I couldn't move my arm", []),
        ("negated", "The appendix is absent", ["appendix"]),
        ("negated", "Did not take aspirin and developed angina", ["aspirin"]),
        ("negated", "Denies fever,\nSOB", ["fever", "shortness of breath"]),
        ("negated", f"{WRAPPED}\nDVT or gout", ["acute deep vein thrombosis", "gout"]),
        ("negated", f"{WRAPPED}\nPLAN\naspirin", []),
        ("uncertain", "Pneumonia vs. CHF", ["pneumonia", "congestive heart failure"]),
        ("uncertain", "VS: BP 120/80", []),
        ("historical", "Gout status post appendectomy", ["appendectomy"]),
        ("relative", "Mother said the rash spread", []),
        ("uncertain", "Cough, possible pneumonia", ["pneumonia"]),
        ("uncertain", "Pneumonia cannot be ruled out.", ["pneumonia"]),
        ("uncertain", "Cough, ?pneumonia", ["pneumonia"]),
        ("historical", "History of asthma and gout, presents with a rash", ["asthma", "gout"]),
        ("historical", "h/o HTN p/w chest pain.", ["hypertension"]),
        ("negated", "Fever: no\nCough: denies\nRash: mild", ["fever", "cough"]),
        ("negated", "Fever: no. Nausea - denied.", ["fever", "nausea"]),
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
        ("PMH: gout\nPhysical Exam on Admission:\nrash", ["past_history", "examination"]),
        ("Family History:\ngout\n\nTravel Details:\nmalaria", ["family_history", "other"]),
        ("PMH:\nCardiac Problems:\nangina", ["past_history"]),
        ("Family\xa0History: gout", ["family_history"]),
        ("FAMILY HISTORY: gout. TRAVEL DETAILS: malaria", ["family_history", "other"]),
    ],
)
def test_sections(mentions, text, expected):
    assert [mention["section"] for mention in mentions(text)] == expected
