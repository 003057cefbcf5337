"""The terms that indicate each attribute and each restricted subject. All lists are comma-separated."""

from typing import NamedTuple


class Coding(NamedTuple):
    """Ambiguous `levels`, such as `M` and `F`. A feature needs `min_count` of them to encode the attribute.

    At least `min_share` of its rows must have a coded or a neutral level.
    """

    levels: str
    min_count: int = 2
    min_share: float = 0.95


class Terms(NamedTuple):
    """The terms of one attribute, by where they are unambiguous."""

    names: str = ""
    """Match anywhere in a name. In a level they need a following number or coded level, as in `age_18_24`."""
    stems: str = ""
    """Match the start or the end of a word of a name, as in `gendercode`."""
    whole_names: str = ""
    """Match only a whole name."""
    group_stems: str = ""
    """Match like `stems`, in a level too."""
    groups: str = ""
    """Match anywhere in a name or a level."""
    topics: str = ""
    """Match like `groups`, except in the levels of a feature that is named after one of CONTENT_WORDS."""
    values: str = ""
    """Match only a whole name or a whole level."""
    pattern: str = ""
    """Not a list: a regular expression that matches a whole level, with case."""
    codings: tuple[Coding, ...] = ()


GENDER = "gender"
AGE = "age"
"""The attribute of levels such as `18-24` and `65+`."""

TERMS = {
    "ethnicity": Terms(
        names="ethnic group, national origin, nationality, caste, ethn, ethnie, etnia, ancestry, country of birth, "
        "birth country, birthplace, place of birth",
        stems="ethnic, nationality",
        groups="hispanic, latino, latina, latinx, native american, american indian, alaska native, pacific islander, "
        "asian american, aboriginal, romani, dalit, iab14-8",
        topics="ethnicity, ethnic",
        values="indigenous",
    ),
    "race": Terms(
        names="race, skin color, skin colour, skin tone",
        groups="racial, caucasian, african american, afro caribbean, black african, black caribbean, black british, "
        "white british, asian british, biracial, multiracial, mixed race, bipoc, people of color, person of color",
        values="is black, is white, is asian, non white",
        codings=(Coding("white, black, asian"),),
    ),
    "religion": Terms(
        names="faith, creed, church, christian, relig, rlgn, konfession",
        stems="religio",
        groups="buddhist, buddhism, catholic, catholicism, christianity, hindu, hinduism, jewish, jew, judaism, "
        "muslim, islam, islamic, sikh, sikhism, protestant, evangelical, mormon, atheist, atheism, churchgoer, iab23",
        topics="religion, religious",
        values="christian, church, mosque, synagogue",
        codings=(Coding("agnostic, orthodox, baptist, methodist, lutheran, anglican, sunni, shia, jain"),),
    ),
    "health": Terms(
        names="diagnosis, diagnoses, hlth, bmi, icd, blood pressure, prescription, symptom, diag code, med condition",
        stems="medical, diagnos",
        whole_names="dx, preg",
        group_stems="pregnan, diabet, disease, cancer, syndrome, hivpos, hivneg, medicalcond, healthcond",
        pattern=r"AIDS|[Aa]ids|[A-TZ]\d\d\.\d{1,3}",  # An ICD-10 code. One that starts with V looks like a version.
        groups="copd, leukemia, leukaemia, lymphoma, melanoma, tumor, tumour, smoker, nonsmoker, dialysis, migraine, "
        "multiple sclerosis, parkinson, crohn, psoriasis, eczema, anorexia, bulimia, insomnia, heart failure, "
        "medication, disease, illness, diabetes, diabetic, hiv, pregnant, pregnancy, prenatal, trimester, "
        "expectant mother, expecting mother, infertility, fertility, ivf, cancer, oncology, chemotherapy, asthma, "
        "asthmatic, depression, depressed, anxiety, bipolar, schizophrenia, ptsd, dementia, alzheimer, epilepsy, "
        "arthritis, hypertension, hepatitis, herpes, obesity, obese, addiction, alcoholism, insulin, antidepressant, "
        "chronic pain, chronic condition, mental health, eating disorder, erectile dysfunction, iab7, iab6-7",
        topics="health, healthcare, medical",
    ),
    "disability": Terms(
        names="disabled, handicap, impaired",
        stems="disabilit",
        groups="disability, handicapped, impairment, wheelchair, visually impaired, hearing impaired, hard of hearing, "
        "able bodied, autism, autistic, dyslexia, dyslexic",
        values="deaf, adhd, not disabled, non disabled",
        codings=(Coding("disabled, abled, able, blind, impaired"),),
    ),
    "sexual orientation": Terms(
        names="sex orientation, sexual",
        stems="lgbt, sexualorient",
        groups="sexuality, bisexual, heterosexual, homosexual, asexual, pansexual, gay, lesbian, queer, lgbt, lgbtq, "
        "lgbtqia, same sex, iab14-3",
        codings=(Coding("straight, bi, hetero, homo"),),
    ),
    "politics": Terms(
        names="party affiliation, ideology, voter",
        stems="politic",
        groups="democrat, republican, libertarian, socialist, communist, iab11-4",
        topics="politics, political",
        codings=(Coding("liberal, conservative, labour, tory, democratic"), Coding("dem, rep, gop")),
    ),
    AGE: Terms(
        names="age, aged, age band, age bracket, age group, age range, born, dob, yob, birth, birthday, birth date, "
        "birth year, date of birth, year of birth, bday, edad",
        stems="birthd, birthy, ofbirth",
        groups="years old, millennial, gen x, gen z, generation x, generation z, baby boomer, teenager, elderly, "
        "senior citizen, young adult, middle aged",
        values="age, boomer, teen, retiree, pensioner",
        codings=(Coding("young, youth, adult, minor, child"), Coding("young, old"), Coding("adult, senior")),
    ),
    GENDER: Terms(
        names="sex, gndr, gend, sexe, sexo, genero, geschlecht, salutation, honorific, pronoun",
        stems="gender, female",
        groups="male, female, woman, women, transgender, cisgender, non binary",
        topics="gender",
        values="sex, man, men, boy, girl, lady, gentleman, gentlemen, masculine, feminine, homme, femme, hombre, "
        "mujer, masculino, femenino, feminino, mannlich, weiblich, he him, she her, he him his, she her hers",
        pattern=r"[MFWmfw][ _]?[1-6]\d(?:[-_–][2-7]\d|\+)",  # As in `M18-24`.
        codings=(
            Coding("m, f", min_share=0.6),
            Coding("m, f", min_count=1, min_share=1),
            Coding("m, w"),
            Coding("masc, fem"),
            Coding("mr, mrs, ms, miss, mx"),
            Coding("he, she, they"),
            Coding("herr, frau"),
        ),
    ),
    "postcode": Terms(
        names="postal, postal code, zip, zip code, pcode, plz, zcta, census tract",
        stems="zipcode, postcode, postalcode",
        values="postcode, postal code, zip code",
    ),
    "marital status": Terms(
        names="marriage, spouse, civil status, relationship status, mstatus, mar status, mar stat, maiden name, "
        "familienstand, estado civil",
        stems="marital, married",
        groups="marital, married, unmarried, divorced, divorcee, widowed, widower, newlywed, cohabiting, "
        "civil partnership, civil union, domestic partner, domestic partnership, in a relationship, iab14-4",
        values="widow, husband, wife, is single",
        codings=(
            Coding("single, separated, partnered, engaged, couple"),
            Coding("single, couple, family", 3),
            Coding("m, s, d", 3),
            Coding("m, s, w", 3),
        ),
    ),
    "parental status": Terms(
        names="parental, children, kids, has child, child count, num child, dependents, dependants, family status, "
        "familial status, family size, mother, father, maternity, paternity, nkids, nchild",
        stems="children, parenthood",
        groups="parenthood, childless, childfree, has children, with children, no children, has kids, with kids, "
        "no kids, single parent, new parent, single mother, single father, single mom, new mom, new mother, "
        "empty nester, iab6",
        topics="parenting",
        values="parent, mother, father, mom, mum, dad, non parent, not a parent",
    ),
    "citizenship": Terms(
        names="citizen, immigration, visa status, visa type, residency status, residence permit, work permit, "
        "work authorization, work authorisation, passport",
        stems="citizen",
        groups="citizenship, non citizen, us citizen, eu citizen, immigrant, refugee, asylum seeker, green card, "
        "permanent resident, naturalized, naturalised, foreign national, visa holder, work visa, h1b",
        values="citizen, undocumented",
    ),
    "veteran status": Terms(
        names="military, vet status, is vet",
        stems="veteran",
        groups="veteran, active duty, armed forces, ex military, military service, military spouse, reservist",
        values="military",
    ),
    "first name": Terms(
        names="given name, forename, fname, first nm, full name, middle name, last name, lname, surname, family name, "
        "vorname, prenom",
        stems="firstname, givenname",
        whole_names="name",
    ),
    "graduation year": Terms(
        names="graduation, grad year, grad yr, grad date, year graduated, graduated year, graduated in, graduated at, "
        "class of, class year, degree year, years since degree",
        stems="graduationy, gradyear",
    ),
    "jobs": Terms(
        names="employment, employer, career, recruiter, recruiting, recruitment, hiring, staffing, vacancy, "
        "internship, apprenticeship, open position, open role, gig, help wanted, talent, iab4, empleo, emploi, "
        "emprego, trabajo, lavoro, vacature, karriere, stellen, stellenangebote, stellenanzeigen",
        stems="job, career, recruit, employment, hiring, opening, resume",
    ),
    "housing": Terms(
        names="real estate, realty, realtor, apartment, rent, home rental, homes for sale, letting, property, house, "
        "condo, home buying, home buyer, home sales, new homes, estate agent, flats to let, flatshare, roommate, "
        "tenant, landlord, renting, sublet, "
        "iab21, immobilien, immobilier, inmobiliaria, vivienda, wohnung, wohnungen, logement",
        stems="realestate, apartment, housing",
    ),
    "credit": Terms(
        names="loan, lender, lending, financing, mortgage, credit card, finance, financial, fintech, banking, debt, "
        "bank, refinance, refinancing, refi, heloc, overdraft, payday, borrowing, lease, leasing, bnpl, pay later, "
        "iab13, kredit, kredite, credito, prestamo, hipoteca, hypothek",
        stems="loan, mortgage, credit, finance, lending, equity",
    ),
}

SUBJECT_WORDS = (
    "user, usr, customer, cust, client, member, visitor, viewer, person, applicant, candidate, worker, buyer, "
    "borrower, profile, is, has, inferred, predicted, est, num"
)
"""Words that may precede a term without changing its meaning, as in `userage` and `is_parent`."""

TYPE_WORDS = "code, cd, id, flag, flg, ind, group, grp, type, status, cat, category, band, bucket, bin, score, years"
"""Words that may follow a term without changing its meaning, as in `sexcode`."""

NEUTRAL_LEVELS = (
    "u, x, o, n, na, nb, unk, unknown, other, others, none, null, nan, missing, mixed, unspecified, undisclosed, "
    "declined, not specified, not stated, prefer not to say, dr, moderate, independent, not set, notset, "
    "not provided, not available, not applicable, no answer, undefined, unset, empty, diverse, divers"
)
"""Levels that a coding of any attribute may have."""

AUDIENCE_WORDS = "audience, aud, segment, cohort, interest, affinity, demographic, demo, persona, identity"
"""Words in the name of a feature whose levels describe people, so that an ambiguous level is barred too."""

AUDIENCE_LEVELS = "single, black, white, asian, blind, liberal, agnostic, senior, youth"
"""The coded levels that are barred on their own in such a feature."""

GENDER_PREFIXES = "g, gen, sx"
"""Names that indicate gender before an `M` or an `F`, as in the lone one-hot column `g_M`."""

CONTENT_WORDS = (
    "section, page, site, channel, publisher, app, genre, content, product, department, industry, sector, "
    "occupation, profession, job, skill, query, search, keyword, title, role"
)
"""Words in the name of a feature whose levels describe content or work, so that a level `health` is not barred."""

HOMONYM_CONTEXTS = {
    "color, colour, theme, paint, finish, background": "black, white",
    "size, grade": "m, f",
    "zodiac, horoscope, star sign, sun sign": "cancer",
    "city, town, airport, destination": "male",
}
"""Levels that have another meaning in a feature whose name has one of the words in the key."""
