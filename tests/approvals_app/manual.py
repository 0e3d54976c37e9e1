from tests.support import manual


def examples(name, language):
    if name == "conditions":
        return manual.examples("reference/policy#Conditions", language)
    return manual.examples(f"reference/{name}", language)
