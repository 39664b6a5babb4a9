"""Token ids are Hugging Face's, for text and for conversations."""

import http.server
import json
import pickle
import random
import threading

import pyarrow as pa
import pytest
from tokenizers import Tokenizer

import shardmill as sm
from tests.support import models
from tests.support.command import failure, run
from tests.support.paths import ROOT

ODD = [
    "",
    " ",
    "a\x04b !\x04! \U00040000",
    "é 日本語 🙂\r\n\tx  y",
    "<|endoftext|></s>[SEP]",
    "12 345's",
]


def tokens(dataset):
    return pa.table(dataset)["tokens"].to_pylist()


def of_texts(texts):
    return sm.from_arrow(pa.table({"text": pa.array(texts, pa.string())}))


def reference(model):
    tokenizer = Tokenizer.from_file(str(models.folder(model) / "tokenizer.json"))
    tokenizer.no_truncation()
    return tokenizer


@pytest.mark.filterwarnings("ignore:.*no token for some characters")
@pytest.mark.parametrize("parse_special", [False, True])
@pytest.mark.parametrize("model", models.MODELS)
def test_ids_are_those_of_hugging_face(model, parse_special):
    rng, tokenizer = random.Random(0), reference(model)
    texts = [page.read_text() for page in sorted(ROOT.glob("docs/*.md"))[:4]] + ODD
    texts += ["".join(rng.choices("".join(ODD), k=40)) for _ in range(200)]
    tokenizer.encode_special_tokens = not parse_special
    found = of_texts(texts).tokenize(models.folder(model), eos=False, parse_special=parse_special)
    assert tokens(found) == [tokenizer.encode(it, add_special_tokens=False).ids for it in texts]


@pytest.mark.parametrize("model", ["gpt2", "t5"])
def test_a_long_document_is_encoded_in_pieces_with_the_same_ids(model):
    text = ((ROOT / "README.md").read_text() * 400)[:1_300_000]
    expected = reference(model).encode(text, add_special_tokens=False).ids
    assert tokens(of_texts([text]).tokenize(models.folder(model), eos=False)) == [expected]


def test_every_form_of_tokenizer_knows_its_end_token():
    from transformers import AutoTokenizer

    folder = models.folder("gpt2")
    for form in (
        folder,
        folder / "tokenizer.json",
        reference("gpt2"),
        AutoTokenizer.from_pretrained(folder),
    ):
        assert tokens(of_texts(["a"]).tokenize(form)) == [[64, 50256]]
    assert tokens(of_texts(["a"]).tokenize(folder, bos=True, eos="\n")) == [[50256, 64, 198]]
    assert tokens(of_texts([""]).tokenize(models.folder("smollm2"), bos=7)) == [[7, 2]]


def test_what_cannot_be_tokenized_is_an_error_with_a_remedy(tmp_path, out):
    file, gpt2 = tmp_path / "a.jsonl", models.folder("gpt2")
    file.write_text('{"text": "a", "n": 1}\n{"text": null, "n": 2}\n')
    convert = "convert", file, "-o", out, "--tokenize"
    said = failure(*convert, gpt2)
    assert f"{file} row 2" in said and "--where 'text is not null'" in said
    assert "50256 does not fit int16; pass --token-type int32" in failure(
        *convert, gpt2, "--token-type", "int16"
    )
    assert "--no-eos" in run(*convert, models.folder("bert"), status=2).stderr
    for column in "n", "absent":
        said = run(*convert, gpt2, "--text-column", column, status=2).stderr
        assert "--text-column" in said and "--chat-column" in said
    said = run(*convert, models.folder("smollm2"), "--chat-column", "absent", status=2).stderr
    assert "--chat-column" in said and "--text-column" not in said
    assert "no usable tokenizer" in run(*convert, gpt2 / "config.json", status=2).stderr
    assert not out.exists()


def test_a_model_is_fetched_once_and_its_content_is_the_jobs_identity(source, out, monkeypatch):
    asked, served = [], [models.folder("gpt2")]

    class Hub(http.server.SimpleHTTPRequestHandler):
        def translate_path(self, path):
            asked.append(path)
            return str(served[0] / path.removeprefix("/org/model/resolve/main/"))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        dataset = sm.read(source, columns=["text"]).tokenize("org/model")
        pickle.loads(pickle.dumps(dataset)).write_mds(out)
        assert asked.count("/org/model/resolve/main/tokenizer.json") == 1
        same = sm.read(source, columns=["text"]).tokenize(served[0])
        assert same.write_mds(out, resume=True).resumed_rows == dataset.count()
        served[0] = models.folder("pythia")
        with pytest.raises(FileExistsError):
            sm.read(source, columns=["text"]).tokenize("org/model").write_mds(out, resume=True)
        hub.shutdown()


CALL = {"name": "add", "arguments": {"b": 2, "a": [1.5, 1e-7, "é"], "on": True}}
CHATS = [
    [{"role": "user", "content": "Hi <b>"}, {"role": "assistant", "content": "Hello."}] * 2,
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Add"},
        {"role": "assistant", "content": "", "tool_calls": [{"function": CALL}]},
        {"role": "tool", "content": "3"},
        {"role": "assistant", "content": "It is 3"},
    ],
]
TOOLS = [None, [{"type": "function", "function": {"name": "add", "parameters": {}}}]]
WITH_TOOLS = """{% if tools %}{{ tools | tojson(indent=2) }}{% endif %}
{% for message in messages %}
<|im_start|>{{ message.role.upper() }}
{% if message.role == 'assistant' %}{% generation %}{{ message.content.strip() }}
{%- for call in message.get('tool_calls', []) %}{{ call.function | tojson }}
{{ call.function }}{% endfor %}
{{ eos_token }}{% endgeneration %}{% else %}{{ message.content }}<|im_end|>{% endif %}

{% endfor %}
{% if add_generation_prompt %}<|im_start|>ASSISTANT
{% endif %}"""


@pytest.fixture
def chats(tmp_path):
    rows = [{"messages": chat, "tools": tools} for chat, tools in zip(CHATS, TOOLS, strict=True)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return sm.read(tmp_path / "a.jsonl")


def test_a_chat_has_its_templates_ids_and_a_mask_on_the_assistant(chats):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(models.folder("smollm2"))
    rows = pa.table(chats.tokenize_chat(models.folder("smollm2"))).to_pylist()
    for row, chat in zip(rows, CHATS, strict=True):
        assert row["tokens"] == tokenizer.apply_chat_template(chat)
        learnt = [id for id, bit in zip(row["tokens"], row["loss_mask"], strict=True) if bit]
        said = [message["content"] for message in chat if message["role"] == "assistant"]
        assert tokenizer.decode(learnt) == "".join(f"{text}<|im_end|>" for text in said)


@pytest.mark.parametrize("has_marks", [True, False])
def test_tool_calls_are_rendered_as_transformers_renders_them(chats, has_marks):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(models.folder("smollm2"))
    plain = WITH_TOOLS.replace("{% generation %}", "").replace("{% endgeneration %}", "")
    found = chats.tokenize_chat(
        tokenizer, tools="tools", template=WITH_TOOLS if has_marks else plain
    )
    for row, chat, tools in zip(pa.table(found).to_pylist(), CHATS, TOOLS, strict=True):
        expected = tokenizer.apply_chat_template(
            chat,
            tools,
            chat_template=WITH_TOOLS,
            return_dict=True,
            return_assistant_tokens_mask=True,
        )
        assert (row["tokens"], row["loss_mask"]) == (
            expected["input_ids"],
            expected["assistant_masks"],
        )


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages | length }}{% for it in messages %}{{ it.content }}{% endfor %}",
        "{% for it in messages %}{{ it.role }}: {{ it.content }}\n{% endfor %}",
    ],
)
def test_a_template_whose_mask_cannot_be_told_is_refused(chats, template):
    with pytest.raises(ValueError, match="loss mask cannot be told"):
        chats.tokenize_chat(models.folder("smollm2"), template=template).count()


def test_an_earlier_column_of_tokens_is_replaced_with_a_warning():
    dataset = sm.from_arrow(pa.table({"tokens": [[1]], "text": ["a"]}))
    with pytest.warns(sm.ShardmillWarning, match='"tokens" is replaced'):
        rows = pa.table(dataset.tokenize(models.folder("gpt2"))).to_pylist()
    assert rows == [{"tokens": [64, 50256]}]


def test_a_special_token_that_t5_finds_in_ordinary_text_is_told_of():
    with pytest.warns(sm.ShardmillWarning, match="spell a special token"):
        sm.from_arrow(pa.table({"text": ["<s>10</s>"]})).tokenize(models.folder("t5")).count()


def test_tools_that_the_template_leaves_out_or_a_struct_has_changed_are_told_of(chats):
    with pytest.warns(sm.ShardmillWarning, match="no place for tools"):
        chats.tokenize_chat(models.folder("smollm2"), tools="tools").count()
    calls = [{"function": {"a": 1}}, {"function": {"b": 2}}]
    chat = [
        {"role": "user", "content": ""},
        {"role": "assistant", "content": "", "tool_calls": calls},
    ]
    structs = sm.from_arrow(pa.table({"messages": [chat]}))
    with pytest.warns(sm.ShardmillWarning, match="a struct may have added"):
        structs.tokenize_chat(models.folder("smollm2"), template=WITH_TOOLS).count()


def test_a_templates_file_reads_alike_however_it_is_saved(chats, tmp_path):
    plain = WITH_TOOLS.replace("{% generation %}", "").replace("{% endgeneration %}", "")
    file = tmp_path / "chat.jinja"

    def head(text, encoding="utf-8", **options):
        file.write_bytes(text.encode(encoding))
        flags = "--tokenize", models.folder("smollm2"), "--chat-column", "messages", "--json"
        return run("head", tmp_path / "a.jsonl", *flags, "--chat-template", file, **options)

    expected = head(plain).stdout
    assert head(plain.replace("\n", "\r\n"), "utf-16").stdout == expected
    assert head(plain.replace("\n", "\r"), "utf-8-sig").stdout == expected
    assert "blank lines" in head(plain + "\n\n\n", status=1).stderr
    assert "not UTF-8" in head(plain + "é", "cp1252", status=2).stderr
    assert "holds JSON" in head(json.dumps({"chat_template": plain}), status=2).stderr


def test_true_and_none_are_no_tokens_and_a_comparison_is_no_name(source):
    flags = "--select", "text", "--tokenize", models.folder("gpt2"), "-n", 1, "--json"
    ids = json.loads(run("head", source, *flags, "--bos", "true", "--eos", "none").stdout)["tokens"]
    assert ids == [50256, *json.loads(run("head", source, *flags).stdout)["tokens"][:-1]]
    assert "names no column" in run("head", source, "--with", "id >= 3", status=2).stderr


def test_tokens_in_json_are_packed_for_every_consumer(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"tokens": [1, 2, 3], "loss_mask": [0, 1, 1]}\n' * 2)
    packed = sm.read(tmp_path / "a.jsonl").pack(6)
    assert [row["tokens"] for row in packed.iter_rows()] == [[1, 2, 3] * 2]
    assert packed.count() == packed.write_jsonl(tmp_path / "b.jsonl").rows == 1


@pytest.mark.parametrize(
    "batch_format, form, remedy",
    [
        ("numpy", "numpy array", "tolist"),
        ("pandas", "pandas series", "tolist"),
        ("arrow", "pyarrow array", "to_pylist"),
    ],
)
def test_a_tokenizer_that_refuses_a_column_gets_a_note_whose_remedy_works(
    batch_format, form, remedy
):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(models.folder("gpt2"))
    texts = sm.from_arrow(pa.table({"id": [1], "body": ["a b"]}))

    def refused(batch):
        yield {"tokens": tokenizer(batch["body"])["input_ids"]}

    def mended(batch):
        return {"tokens": tokenizer(getattr(batch["body"], remedy)())["input_ids"]}

    with pytest.raises(ValueError, match="text input must be") as raised:
        texts.map_batches(refused, batch_format=batch_format).count()
    assert f"batch['body'] is a {form}" in raised.value.__notes__[0]
    assert f"batch['body'].{remedy}()" in raised.value.__notes__[0]
    assert texts.map_batches(mended, batch_format=batch_format).count() == 1


def test_only_a_tokenizers_refusal_gets_that_note():
    tokenizer = Tokenizer.from_file(str(models.folder("gpt2") / "tokenizer.json"))
    texts = sm.from_arrow(pa.table({"text": ["a b"]}))
    for function, is_noted in [(tokenizer.encode, True), (str.upper, False)]:
        with pytest.raises((TypeError, ValueError)) as raised:
            texts.filter(lambda batch, call=function: call(batch["text"])).count()
        assert ("tolist()" in "".join(getattr(raised.value, "__notes__", []))) == is_noted


@pytest.mark.parametrize("method", ["tokenize", "tokenize_chat"])
def test_values_in_the_place_of_a_columns_name_are_refused(method):
    texts = sm.from_arrow(pa.table({"text": ["a b"]}))
    column = next(texts.iter_batches())["text"]
    with pytest.raises(ValueError, match="ndarray; pass a column's name"):
        getattr(texts, method)(models.folder("smollm2"), column)
