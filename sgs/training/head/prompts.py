"""Model-written prompts and captions for fitting the scene head."""


def _split_items(text: str) -> tuple[str, ...]:
    return tuple(" ".join(item.split()) for item in text.split(";"))


SURREAL_PLACES = _split_items("""
    Martian soil and rocks seen by a rover; a barren rocky planet; a Mars colony;
    the surface of Mars; a red desert planet; the surface of the Moon; a lunar crater under a black
    sky; outer space; a nebula; a galaxy full of stars; the Earth seen from orbit; the rings of
    Saturn; an asteroid field; a black hole; an alien planet with two moons; an alien jungle with
    glowing plants; the bridge of an alien spaceship; a science fiction space colony; the surface
    of the Sun; the sea bed; the bottom of the ocean; a coral reef with tropical fish; the deep sea
    with jellyfish; an underwater shipwreck; an underwater city; an underwater kelp forest; deep
    blue water with sharks and whales; the inside of a volcano; a lake of lava; a burning hell;
    a surreal dream landscape; a psychedelic dream; floating islands in the sky; a castle in the
    clouds; the top of the clouds in heaven; an enchanted forest with giant glowing mushrooms;
    a fairy tale kingdom; a dragon's lair; a land made of candy; a world made of giant food;
    a glowing crystal cave; a magical ice palace; a prehistoric jungle with dinosaurs; a neon
    cyberpunk city of the future; a glowing virtual reality grid; a video game world; a cartoon
    landscape; a fantasy landscape, digital art; a magic portal; the inside of a human cell;
    a post-apocalyptic wasteland, concept art; a haunted gothic castle, fantasy art
""")

ORDINARY_PLACES = _split_items("""
    a city street; a city at night; a village; a market; an office; a living room; a kitchen;
    a bedroom; a bathroom; a classroom; a hospital; a laboratory; a factory; a shop; a restaurant;
    a church; a mosque; a courtroom; a parliament; a press conference; a podium with flags; a red
    carpet with a wall of logos; a television studio; a concert stage with coloured lights;
    a theatre stage; a night club; a fashion runway; a museum; an art gallery; a wall with a mural;
    a poster; a large screen; a plain studio backdrop; a black background; a white background;
    a blue curtain; a blurred background; a dark room; a crowd; a protest; a parade; a carnival;
    fireworks; a stadium; a football pitch; a tennis court; a gym; a swimming pool; a swimming
    race; a beach; ocean waves; a boat on the sea; a lake; a river; a flood; a forest; a garden;
    a park; a farm; a field; a desert; sand dunes; a rocky canyon; a dirt road; a cliff;
    a mountain; a ski slope; a snowy field; a blue sky with clouds; a sunset; a building on fire;
    a wildfire; smoke; rubble after an earthquake; a war zone; a refugee camp; a building site;
    a mine; an airport; a railway station; the inside of a car; a playground; a castle; ancient
    ruins; an old black and white photograph; a blurry low quality photo; a screenshot with text
""")

ROLES = tuple(
    (subject, tuple(places.split(", ")))
    for subject, places in (
        pair.split(": ")
        for pair in _split_items("""
    a surgeon in scrubs: an operating room, a hospital; a doctor in a white coat: a clinic,
    a hospital ward; a nurse: a hospital ward, a clinic; a scientist in a lab coat: a laboratory;
    a chef in a white hat: a restaurant kitchen; a baker in an apron: a bakery, a kitchen;
    a waiter: a restaurant, a cafe; a butcher: a meat shop; a street vendor: a market, a street;
    a teacher: a classroom; a student: a classroom, a library, a campus; a graduate in a gown:
    a campus, an auditorium; a judge in robes: a courtroom; a lawyer: a courtroom, an office;
    a politician in a suit: a parliament, a press conference, a rally; a businessman in a suit:
    an office, a conference room, a city street; a businesswoman: an office, a conference room;
    a news anchor: a television studio; a reporter with a microphone: a street, a press
    conference; a priest in vestments: a church; a monk in robes: a temple; a bride in a wedding
    dress: a church, a garden, a banquet hall; an actress in an evening gown: a red carpet,
    a ballroom; a fashion model: a runway, a studio; a singer with a microphone: a concert stage;
    a guitarist: a concert stage, a bar; a violinist: a concert hall; a ballet dancer: a theatre
    stage, a dance studio; a clown: a circus; a soldier in camouflage: a military base, a desert,
    a ruined town; a police officer: a city street; a riot policeman: a protest; a firefighter:
    a burning building, a fire station; a paramedic: an ambulance, a road; a protester with a sign:
    a city square, a crowded street; a builder in a hard hat: a building site; a welder:
    a factory, a workshop; a mechanic: a garage; a miner: a mine; a farmer: a field, a barn;
    a gardener: a garden; a fisherman: a boat, a river, a harbour; a sailor: a ship; a pilot:
    a cockpit, an airport; a traveller with a suitcase: an airport, a railway station; a cowboy:
    a ranch, a rodeo; a jockey: a racecourse; a hiker with a backpack: a mountain trail, a forest;
    a rock climber: a cliff; a skier: a ski slope; a snowboarder: a snowy mountain; a person in
    a winter coat: a snowy street, a snowy forest; an ice skater: an ice rink; a hockey player:
    an ice rink; a surfer in a wetsuit: ocean waves, a beach; a swimmer: a swimming pool; a woman
    in a bikini: a beach, a pool; a shirtless man in swimming trunks: a beach, a lake; a kayaker:
    a river; a footballer: a football pitch, a stadium; a basketball player: a basketball court;
    a baseball player: a baseball field; a tennis player: a tennis court; a golfer: a golf course;
    a cricketer: a cricket ground; a rugby player: a grass pitch; a boxer: a boxing ring;
    a gymnast: a sports hall; a weightlifter: a gym; a runner: a running track, a road;
    a cyclist: a road; a motorcyclist: a highway, a race track; a skateboarder: a skate park;
    a baby: a crib, a living room; a child in pyjamas: a bedroom; a child playing: a playground,
    a lawn; a patient in a gown: a hospital bed; a person with a laptop: a desk, a sofa; a person
    eating: a dining table, a restaurant; a shopper with bags: a mall, a supermarket; a person
    with an umbrella: a rainy street; a person brushing their teeth: a bathroom; a painter: an art
    studio; a barber: a barber shop; a prisoner: a prison cell; a tourist with a camera:
    a monument, an old town
""")
    )
)
"""Subjects, each with the places where it belongs."""


NAMES = _split_items("""
    Smith; Jones; Ms Patel; Mr Okafor; Maria Garcia; Chen Wei; Anna Novak; David Miller; He; She;
    The minister; The company; Officials; The senator; A spokesman; The committee; The chief
    executive; Critics; The former chairman; The family; Investors; The government; The mayor
""")

STATEMENTS = _split_items("""
    resigned on Tuesday; declined to comment; denied the allegations; said the decision was final;
    announced the plan last week; will appeal against the ruling; died in 2014; was born in 1962;
    has been criticised over the deal; apologised on Friday; expects profits to fall this year;
    called for an inquiry; welcomed the news; is expected to step down in March; did not respond to
    questions; warned of further cuts; won by a narrow margin; was charged with fraud; promised to
    lower taxes; pictured in 2009; says talks will continue; could not be reached; faces growing
    pressure; confirmed the figures on Monday; rejected the offer; thanked everyone for the support
""")
"""With `NAMES`, sentences that say nothing of a scene."""

ACTIONS = _split_items("""
    speaks in {} on Tuesday; visits {} last week; arrives at {}; pictured in {} in 2009;
    waits in {}; poses at {} on Friday; addresses reporters at {}; leaves {} after the talks;
    works in {}
""")
"""With `NAMES` and a place, sentences that do."""

SETTINGS = _split_items("""
    a city street; a town square; an office; a classroom; a hospital ward; a laboratory; a
    kitchen; a restaurant; a supermarket; a market; a library; a museum; a courtroom; a
    parliament; a church; a conference hall; a press conference; a stadium; a football pitch; a
    gym; a park; a garden; a farm; a forest; a beach; a harbour; a desert; a mountain valley; a
    highway; a bridge; a railway station; an airport; a building site; a factory; a suburb; a
    living room; a school yard; a city skyline; a concert stage; a protest
""")

IMPOSSIBLE_DETAILS = _split_items("""
    with furniture levitating in the air; with objects floating weightlessly overhead; with
    buildings that bend and twist; with melting walls; under a sky with giant planets; under two
    moons; under a swirling impossible sky; floating above the clouds; on a floating island; at
    the bottom of the sea, with fish swimming past; with whales flying through the sky; with
    giant jellyfish drifting in the air; on the Moon; on Mars; in outer space; turned upside
    down; with giant glowing mushrooms; made of candy; made of glowing crystal; with rivers of
    lava; with dinosaurs walking past; with a glowing portal to another world; with gigantic
    fruit as big as houses; with staircases spiralling into the sky; with clouds drifting
    indoors; with waterfalls pouring from the sky; with melting clocks; with floating rocks;
    with an ocean hanging overhead; folding over itself like a dream; with books flying like
    birds; with trees growing upside down from the sky; in a surreal dreamscape; where gravity
    has failed; with cars floating in the sky; with a giant eye in the sky
""")

ORDINARY_DETAILS = _split_items("""
    with furniture; with people walking past; with tall buildings; with painted walls; under a
    blue sky; under a cloudy sky; at sunset; at night; in the rain; in the snow; in fog; with
    trees; with flags and banners; with bright lights; with colourful decorations; with
    balloons; with a crowd; on an ordinary day; in warm cinematic light; with neon signs; with
    parked cars; with signs and posters; with large windows; seen from above; in the morning
    sun; after a storm; with smoke; with a mural; with a sculpture; with screens; with books;
    with flowers; out of focus; in black and white; under repair; with birds
""")

STYLES = (
    "a photo of {}",
    "a news photo of a person in {}",
    "a realistic image of people in {}",
    "a digital painting of {}",
)
BOILERPLATE = _split_items("""
    A photo of a person; A photo; A picture; An image; A person; People; A picture of someone; A
    photograph of people; An image of a person; Someone; Photo; Image; Untitled; No caption;
    File photo; A news photo; Stock image; Photo credit: staff photographer; Archive picture;
    This is a photo; Caption unavailable; IMG_2041.jpg; A portrait; n/a; 12345; ...; test; Click
    to enlarge; Read more; Pictured last year; Ein Foto; Une photo d'une personne; Una foto;
    新闻图片; Фото; صورة من الأرشيف; Lorem ipsum dolor sit amet; File image; File picture; Stock
    photo; Library picture; Archive photo; Handout; Handout photo; Courtesy photo; Submitted
    photo; Contributed photo; Photo provided; Representative image; Image for illustration only;
    Illustrative photo; Undated photo; Undated file photo; Screenshot; Thumbnail; Placeholder;
    Caption; Caption goes here; Add a caption; No description; No description available; None;
    null; unknown; Image not available; Image 1 of 12; Photo 3; Figure 2; DSC_0042.JPG;
    image.png; photo-2019-04-11.jpeg; See above; Pictured; Pictured above; View gallery;
    Advertisement; All rights reserved; Copyright 2020; Symbolbild; Archivbild; Foto de archivo;
    Photo d'illustration; Foto d'archivio; Immagine; Imagem ilustrativa; 资料图; A scene; A view
""")

AGENCIES = _split_items("""
    AP; Reuters; AFP; Getty Images; EPA; PA; Shutterstock; iStock; Alamy; Unsplash;
    Wikimedia Commons; staff
""")
CREDITS = (
    "{}",
    "Photo: {}",
    "Image credit: {}",
    "File photo ({})",
    "© {}",
    "Photo courtesy of {}",
    "Source: {}",
)
SHORT_CAPTIONS = _split_items("""
    Barack Obama; Angela Merkel; Serena Williams; Pope Francis; London; Mount Fuji; The White
    House; A cat; A giraffe; Sunset; Floods; Election night; A soldier; A woman cooking; Two
    children; A man on a horse; Protesters; Photo of a red car; File photo of a cargo ship; A
    picture of a dog; Image of a burning house; Stock photo of a doctor; Lionel Messi (Photo:
    AP); File photo: Vladimir Putin; A photo of a person skiing; A person in a kitchen; Smith
    resigned on Tuesday; He denies all the charges; Der Minister trat am Dienstag zurück; El
    presidente habló el lunes; A photograph shows a crowd at a concert; An image of the Moon
""")
"""Brief captions that are not boilerplate."""
DESCRIPTIONS_PER_DETAIL = 4


def list_boilerplate() -> list[str]:
    credits = [form.format(name) for i, form in enumerate(CREDITS) for name in AGENCIES[i % 2 :: 2]]
    return [*BOILERPLATE, *credits]


def list_short_captions() -> list[str]:
    return [*SHORT_CAPTIONS, *SETTINGS[::2]]


def list_scene_descriptions(details: tuple[str, ...]) -> list[str]:
    """Combine each detail with a few settings and styles, the same ones for any `details`."""
    return [
        STYLES[(i + k) % len(STYLES)].format(
            f"{SETTINGS[(4 * i + 11 * k) % len(SETTINGS)]} {detail}"
        )
        for i, detail in enumerate(details)
        for k in range(DESCRIPTIONS_PER_DETAIL)
    ]
