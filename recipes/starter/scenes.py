"""Plain sentences about one thing in one setting. A language model wrote the patterns."""

from nouns import ANIMAL, ARTIFACT, FOOD, OBJECT, PLANT, Synset

CLOSE, FAR = "a close up of {}", "a view of {}"
# A setting is both what the image model must see, and the sentence's words after the thing.
ON_LAND = (
    "is in the grass", "is in a field", "is in the snow", "is in a forest", "is on the sand",
    "is in the water", "is on a rock", "is in a tree", "is in a cage", "is in a garden",
)  # fmt: skip
# The first row that fits: WordNet's kinds, the sentence without a setting, and the settings.
KINDS = [
    (("fish", "aquatic_mammal", "coelenterate", "echinoderm", "cephalopod"), CLOSE, (
        "is swimming underwater", "is swimming in the sea", "is swimming in an aquarium",
        "is on a beach",
    )),
    (("bird",), CLOSE, (
        "is sitting on a branch", "is flying in the sky", "is in the water", "is in the grass",
        "is in a field", "is on a rock", "is on a beach", "is in the snow", "is in a cage",
    )),
    (("invertebrate", "amphibian", "reptile"), CLOSE, (
        "is on a leaf", "is on a flower", "is sitting on a branch", "is on a rock",
        "is in the grass", "is in the water", "is on the sand", "is held in a hand",
    )),
    (("dog", "domestic_cat"), CLOSE, (*ON_LAND, "is on a bed", "is on a couch", "is on the floor")),
    (("aircraft",), FAR, ("is flying in the sky", "is on a runway")),
    (("craft",), FAR, ("is in the water", "is in a harbor")),
    (("vehicle", "public_transport"), FAR, (
        "is on a road", "is on a street", "is in a field", "is in a parking lot", "is in the snow",
    )),
    (("structure", "facility", "way"), FAR, (
        "in a city", "by the water", "at sunset", "in a field", "in the mountains",
    )),
    (("furniture", "home_appliance"), FAR, ("is in a room", "is in a kitchen", "is in a garden")),
]  # fmt: skip
FILES = {
    ANIMAL: (CLOSE, ON_LAND),
    ARTIFACT: (CLOSE, (
        "is on a table", "is on the floor", "is on a wall", "is in the grass", "is on a shelf",
        "is on a street", "is held in a hand",
    )),
    FOOD: (CLOSE, (
        "is on a plate", "is in a bowl", "is on a table", "is in a glass", "is in a pan",
        "is on a cutting board",
    )),
    OBJECT: (FAR, ("at sunset", "in the mountains", "by the water")),
    PLANT: (CLOSE, ("is in a garden", "is in a field", "is in a forest", "is in a pot")),
}  # fmt: skip
STUFF = {
    *("armor", "art", "asparagus", "attire", "bread", "broccoli", "cattle", "celery", "clothing"),
    *("coral", "corn", "equipment", "food", "footwear", "fruit", "furniture", "garlic", "ginger"),
    *("grass", "hardware", "jewelry", "lighting", "luggage", "machinery", "medicine", "moss"),
    *("pottery", "seaweed", "silverware", "tape", "underwear", "water", "wheat"),
}
SETTINGS = sorted({x for *_, settings in [*KINDS, *FILES.values()] for x in settings})


def patterns_for(meaning: Synset) -> tuple[str, tuple[str, ...]]:
    """Return the sentence for a thing alone, and the settings that it may be in."""
    for kinds, alone, settings in KINDS:
        # WordNet also has a fish and a bird that are food.
        if meaning.is_a(*kinds) and (meaning.file == ANIMAL) == (alone == CLOSE):
            return alone, settings
    return FILES[meaning.file]


def with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def sentence(noun: str, meaning: Synset, setting: str | None) -> str:
    is_plural = noun.endswith("s") and not noun.endswith(("ss", "us", "is", "os", "as"))
    is_counted_food = meaning.is_a("produce", "baked_goods", "snack_food")
    is_stuff = (
        noun in STUFF
        or meaning.is_a("fabric", "building_material", "greens", "makeup")
        or (meaning.file == FOOD and not is_counted_food)
    )
    thing = noun if is_plural or is_stuff else with_article(noun)
    if setting is None:
        return patterns_for(meaning)[0].format(thing)
    if not setting.startswith("is "):
        return f"{FAR.format(thing)} {setting}"
    return f"{thing} {setting.replace('is ', 'are ', 1) if is_plural else setting}"
