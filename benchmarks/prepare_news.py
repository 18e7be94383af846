"""Split two sets of MediaEval NewsImages thumbnails by outlet, to fit and measure the scene head.

FIRST is a checkout of github.com/Sanghamithra259/NewsImages-Mediaeval, and SECOND one of
github.com/pooja-premnath/MediaEval-2023-NewsImages. `news-*.jsonl` and `generated.jsonl` are for
`fit_head`. The other files are records of held-out outlets: in `random-*.jsonl` and
`same_person-*.jsonl`, each thumbnail has its own headline and another one.
"""

import argparse
import csv
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlparse

from PIL import Image

from sgs.base.files import hash_file

SECOND_LEVEL_DOMAINS = ("co", "com", "net", "org", "gov", "ac")
MAX_WORD_OVERLAP = 0.35
"""Two headlines that share more of their words usually report one story."""
RANDOM_OFFSET = 101
REAL_HEIGHT, GENERATED_HEIGHT = 259, 230
"""In the second set, an image's height identifies its origin: a model-labelled inference."""
NEWS_COUNT, GENERATED_COUNT = 3000, 900


class Article(NamedTuple):
    image: Path
    headline: str
    tags: str
    url: str

    @property
    def outlet(self) -> str:
        labels = str(urlparse(self.url).hostname).split(".")
        return ".".join(labels[-3 if labels[-2] in SECOND_LEVEL_DOMAINS else -2 :])

    @property
    def is_held_out(self) -> bool:
        return zlib.crc32(self.outlet.encode()) % 4 == 0

    @property
    def story(self) -> str:
        """Outlets syndicate each other's stories."""
        return self.headline[:40].lower()

    @property
    def people(self) -> set[str]:
        """The tagged people whose surname is in the headline."""
        names, words = (
            self.tags.partition("|")[0].split(";"),
            re.findall(r"\w+", self.headline.lower()),
        )
        return {name for name in names if " " in name and name.split()[-1] in words}


def read_articles(
    table: Path, image_directory: Path, delimiter: str, columns: Sequence[str]
) -> list[Article]:
    """`columns` are those of the image, the headline, the tags and the URL."""
    articles: dict[str, Article] = {}
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        for row in csv.DictReader(file, delimiter=delimiter):
            name, *values = (row[column] or "" for column in columns)
            image = image_directory.absolute() / f"{name.removesuffix('.jpg')}.jpg"
            # One article in five is reserved for independent evaluation.
            if zlib.crc32(image.stem.encode()) % 5 and image.is_file() and values[0].strip():
                articles.setdefault(hash_file(image), Article(image, *values))
    return list(articles.values())


def select_by_height(articles: Iterable[Article], height: int) -> Iterator[Article]:
    for article in articles:
        with Image.open(article.image) as image:
            if image.height == height:
                yield article


def select_fitted(articles: Iterable[Article], count: int) -> list[Article]:
    """The folds of `fit_head` are contiguous, and must share neither outlets nor stories."""
    stories = {article.story: article for article in articles if not article.is_held_out}
    return sorted(list(stories.values())[:count], key=lambda article: article.outlet)


def find_same_person(article: Article, candidates: Iterable[Article]) -> Article | None:
    words, people = set(article.headline.lower().split()), article.people
    for other in candidates:
        other_words = set(other.headline.lower().split())
        overlap = len(words & other_words) / min(len(words), len(other_words))
        if overlap <= MAX_WORD_OVERLAP and people & other.people:
            return other
    return None


def build_record(article: Article, fake_class: str) -> dict[str, Any]:
    record = {"id": article.image.stem, "image": str(article.image), "text": article.headline}
    return {**record, "fake_cls": fake_class, "fake_image_box": [], "fake_text_pos": []}


def build_swap_records(pairs: Iterable[tuple[Article, Article]]) -> Iterator[dict[str, Any]]:
    """As in DGM4, a word that the true caption also has is not labelled."""
    for article, other in pairs:
        true_words = set(article.headline.lower().split())
        positions = [i for i, w in enumerate(other.headline.lower().split()) if w not in true_words]
        swap = build_record(article._replace(headline=other.headline), "text_swap")
        yield from (build_record(article, "orig"), swap | {"fake_text_pos": positions})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=Path)
    parser.add_argument("second", type=Path)
    parser.add_argument("--out_dir", type=Path, default=Path("news"))
    parser.add_argument("--held_out_count", type=int, default=600, help="images in each file")
    args = parser.parse_args()
    columns = ("image_id", "article_title", "article_tags", "article_url")
    first_directory = args.first / "data"
    first = read_articles(
        first_directory / "newsarticles.csv", first_directory / "newsimages", ",", columns
    )
    directory = args.second / "GDELT-Dataset-2023-Part2/GDELT-P2-Training"
    columns = ("imgFile", "title", "text", "url")
    second = read_articles(directory.with_suffix(".txt"), directory, "\t", columns)
    sources = [first, list(select_by_height(second, REAL_HEIGHT))]
    generated = list(select_by_height(second, GENERATED_HEIGHT))

    fitted = [select_fitted(articles, NEWS_COUNT) for articles in sources]
    fitted_generated = select_fitted(generated, GENERATED_COUNT)
    fitted_stories = {a.story for articles in (*fitted, fitted_generated) for a in articles}

    def select_held_out(articles: Iterable[Article]) -> list[Article]:
        return [a for a in articles if a.is_held_out and a.story not in fitted_stories]

    outputs: dict[str, Iterable[dict[str, Any]]] = {
        "generated": [{"image": str(a.image)} for a in fitted_generated],
        "generated_held_out": [
            build_record(a, "generated_image")
            for a in select_held_out(generated)[: args.held_out_count]
        ],
    }
    for number, (articles, news) in enumerate(zip(sources, fitted, strict=True), start=1):
        held_out = select_held_out(articles)
        sample = held_out[: args.held_out_count]
        named = [a for a in articles if a.people and a.story not in fitted_stories]
        rows = [{"image": str(a.image), "captions": [a.headline]} for a in news]
        outputs[f"news-{number}"] = rows
        outputs[f"random-{number}"] = build_swap_records(
            (a, sample[(i + RANDOM_OFFSET) % len(sample)]) for i, a in enumerate(sample)
        )
        candidates = named + [a for a in articles if a.people]
        outputs[f"same_person-{number}"] = build_swap_records(
            [(a, b) for a in named if a.is_held_out and (b := find_same_person(a, candidates))]
        )
    args.out_dir.mkdir(parents=True, exist_ok=True)
    for name, records in outputs.items():
        lines = [f"{json.dumps(record)}\n" for record in records]
        (path := args.out_dir / f"{name}.jsonl").write_text("".join(lines))
        print(f"{len(lines):>6,} rows  {path}")


if __name__ == "__main__":
    main()
