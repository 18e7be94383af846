"""Model-written prompts and captions for fitting the scene head."""


def _split_items(text: str) -> tuple[str, ...]:
    return tuple(" ".join(item.split()) for item in text.split(";"))


UNINHABITABLE_PLACES = _split_items("""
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
    a post-apocalyptic wasteland, concept art; a haunted gothic castle, fantasy art; an erupting
    volcano; rivers of lava; meteors falling from the sky; a giant tsunami wave; a huge tornado;
    lightning bolts in a stormy sky; an ice cave; a sandstorm; cracked ground with sinkholes;
    an apocalyptic ruined city; a wall of flames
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

SETTINGS = _split_items("""
    a city street; a town square; an office; a classroom; a hospital ward; a laboratory; a
    kitchen; a restaurant; a supermarket; a market; a library; a museum; a courtroom; a
    parliament; a church; a conference hall; a press conference; a stadium; a football pitch; a
    gym; a park; a garden; a farm; a forest; a beach; a harbour; a desert; a mountain valley; a
    highway; a bridge; a railway station; an airport; a building site; a factory; a suburb; a
    living room; a school yard; a city skyline; a concert stage; a protest
""")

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


def list_boilerplate() -> list[str]:
    credits = [form.format(name) for i, form in enumerate(CREDITS) for name in AGENCIES[i % 2 :: 2]]
    return [*BOILERPLATE, *credits]


def list_short_captions() -> list[str]:
    return [*SHORT_CAPTIONS, *SETTINGS[::2]]
