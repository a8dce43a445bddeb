"""Sessions in MongoDB, for processes on any number of machines.

A lone server has no transactions, so a save is made atomic by its last write. Each claim on a session gets the next
number. A save inserts its parts under that number, and then, if it still holds the claim, sets `saved` to it in the
session's own document. Parts count only up to `saved`, and not in the ranges listed as `void`: those of claims that
ended without a save, whose parts may even arrive later.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from typing import Any
from urllib.parse import unquote

from pymongo import MongoClient, ReadPreference, ReturnDocument, WriteConcern
from pymongo.errors import DocumentTooLarge, DuplicateKeyError, PyMongoError

from flownb.chat.errors import StoreError
from flownb.chat.stores.store import VERSION, Claim, SessionStore, claim_lost
from flownb.core.errors import UsageError
from flownb.core.system.secrets import HIDDEN

Document = dict[str, Any]

_PIECE = 3_000_000  # characters; at four bytes each, still under the 16 MB of a document
# A replica set has no primary while it elects one, typically for 12 seconds. An operation waits that out.
_TIMEOUTS = {"serverSelectionTimeoutMS": 30_000, "socketTimeoutMS": 60_000}
_FREE = {"holder": None, "expires": None}


class MongoSessions(SessionStore):
    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        login, _, place = rest.rpartition("@")
        self._password = login.partition(":")[2]
        super().__init__(f"{scheme}://{place.partition('?')[0]}")
        timeouts: Document = {name: ms for name, ms in _TIMEOUTS.items() if name.lower() not in url.lower()}
        try:
            self._client: MongoClient[Document] = MongoClient(url, **timeouts)
            self._db = self._client.get_default_database("flownb", read_preference=ReadPreference.PRIMARY)
        except (PyMongoError, ValueError) as error:
            # With a password that is not escaped, the driver may quote any piece of it.
            reason = "Check it, and percent-encode the user and password." if login else str(error)
            raise UsageError(f"{self.name} is not a valid MongoDB URL. {reason}") from None
        self._sessions, self._parts = self._db.flownb_sessions, self._db.flownb_parts
        self._answers = self._db.flownb_answers
        try:
            with self._errors():
                durable = self._durable()
                self._saves = self._sessions.with_options(write_concern=durable)
                self._effects = self._db.flownb_effects.with_options(write_concern=durable)
                self._keys = self._db.flownb_keys.with_options(write_concern=durable)
                self._prepare()
        except BaseException:
            self.close()
            raise

    def _durable(self) -> WriteConcern:
        """Whatever the URL says, what a person has been told is saved must be on disk.

        A lone server that is asked for a majority answers before it has written its journal, even with `j`.
        """
        hello = self._db.command("hello")
        return WriteConcern("majority" if "setName" in hello or hello.get("msg") == "isdbgrid" else 1, j=True)

    def _prepare(self) -> None:
        with suppress(DuplicateKeyError):
            self._db.flownb_format.update_one({"_id": "format"}, {"$setOnInsert": {"version": VERSION}}, True)
        self._faults.check_version((self._db.flownb_format.find_one({"_id": "format"}) or {}).get("version"))
        self._parts.create_index(["owner", "stream", "number", "piece"])
        self._effects.create_index(["session", "key"], unique=True)
        self._keys.create_index("session")
        self._answers.create_index(["session", "request", "key"], unique=True)

    def claim(self, session: str, seconds: float) -> Claim | None:
        holder = os.urandom(16).hex()
        # By the database's clock, since those of the machines may differ. A missing date is less than any.
        free = {"$lte": ["$expires", "$$NOW"]}
        taken: Document = {
            "holder": holder,
            "expires": _from_now(seconds),
            "number": {"$add": [{"$ifNull": ["$number", 0]}, 1]},
        }
        # Parts name an owner rather than the id, so that none passes to a later session with the same id.
        new: Document = {"owner": holder, "saved": 0, "void": []}
        change = {name: {"$cond": [free, value, f"${name}"]} for name, value in taken.items()}
        change |= {name: {"$ifNull": [f"${name}", value]} for name, value in new.items()}
        with self._errors(), suppress(DuplicateKeyError):
            head = self._sessions.find_one_and_update(
                {"_id": session}, [{"$set": change}], upsert=True, return_document=ReturnDocument.AFTER
            )
            if head is not None and head["holder"] == holder:
                return Claim(session, holder, head)
        return None

    def renew(self, claim: Claim, seconds: float) -> bool:
        change = [{"$set": {"expires": _from_now(seconds)}}]
        with self._errors():
            return self._sessions.update_one(_held(claim), change).matched_count > 0

    def release(self, claim: Claim) -> None:
        with self._errors():
            if claim.detail["saved"]:
                self._sessions.update_one(_held(claim), {"$set": _FREE})
            elif self._sessions.delete_one(_held(claim)).deleted_count:
                self._parts.delete_many({"owner": claim.detail["owner"]})

    def read(self, claim: Claim, stream: str) -> list[str]:
        with self._errors():
            return self._streams(claim.detail, {"stream": stream}).get(stream, []) if claim.detail["saved"] else []

    def read_all(self, session: str, only: Collection[str] | None = None) -> dict[str, list[str]]:
        with self._errors():
            while (head := self._sessions.find_one({"_id": session})) is not None:
                streams = self._streams(head, {} if only is None else {"stream": {"$in": list(only)}})
                if self._sessions.count_documents({"_id": session, "saved": head["saved"]}):
                    return streams  # else a save came between, and may have removed parts that it replaced
        return {}

    def _streams(self, head: Document, wanted: Document) -> dict[str, list[str]]:
        found = self._parts.find({"owner": head["owner"], "number": {"$lte": head["saved"]}, **wanted})
        streams: dict[str, list[str]] = {}
        in_order = found.sort(["stream", "number", "piece"])
        for (stream, number), group in groupby(in_order, itemgetter("stream", "number")):
            if not any(first <= number <= last for first, last in head["void"]):
                pieces = list(group)
                if pieces[0]["afresh"]:
                    streams.pop(stream, None)
                streams.setdefault(stream, []).append("".join(piece["text"] for piece in pieces))
        return streams

    def save(self, claim: Claim, parts: Mapping[str, str], afresh: Collection[str] = ()) -> None:
        owner, number, saved = itemgetter("owner", "number", "saved")(claim.detail)
        pieces = [
            {"owner": owner, "stream": stream, "number": number, "afresh": stream in afresh}
            | {"piece": start // _PIECE, "text": text[start : start + _PIECE]}
            for stream, text in parts.items()
            for start in range(0, len(text), _PIECE)
        ]
        change: Document = {"$set": {"saved": number, **_FREE}}
        unused: list[Document] = [{"stream": stream, "number": {"$lt": number}} for stream in afresh]
        if number > saved + 1:
            change["$push"] = {"void": [saved + 1, number - 1]}
            unused.append({"number": {"$gt": saved, "$lt": number}})
        with self._errors():
            self._parts.insert_many(pieces)
            if not self._saves.update_one(_held(claim), change).matched_count:
                raise claim_lost()
        if unused and saved:
            with suppress(PyMongoError):  # the turn is saved, and readers pass over these
                self._parts.delete_many({"owner": owner, "$or": unused})

    def effects(self, session: str, key: str | None = None) -> dict[str, str]:
        with self._errors():
            found = self._effects.find({"session": session} | ({"key": key} if key else {}))
            return {effect["key"]: effect["text"] for effect in found}

    def start_effect(self, claim: Claim, key: str, text: str) -> None:
        with self._errors(), suppress(DuplicateKeyError):
            if self._sessions.count_documents(_held(claim)):
                self._effects.insert_one({"session": claim.session, "key": key, "text": text})
                return
        raise claim_lost()

    def end_effect(self, session: str, key: str, text: str | None) -> None:
        with self._errors():
            if text is None:
                self._effects.delete_one({"session": session, "key": key})
            else:
                self._effects.update_one({"session": session, "key": key}, {"$set": {"text": text}}, upsert=True)

    def bind(self, key: str, session: str, text: str) -> tuple[str, str]:
        change = {"$setOnInsert": {"session": session, "text": text}}
        with self._errors():
            earlier = self._keys.find_one_and_update({"_id": key}, change, upsert=True)
        return (session, text) if earlier is None else (earlier["session"], earlier["text"])

    def keys(self, session: str) -> list[str]:
        with self._errors():
            return [key["text"] for key in self._keys.find({"session": session})]

    def answers(self, session: str, request: str) -> dict[str, str]:
        with self._errors():
            found = self._answers.find({"session": session, "request": request})
            return {document["key"]: document["text"] for document in found}

    def keep_answer(self, claim: Claim, request: str, key: str, text: str) -> None:
        """This write is not synced. Any later effect's intent is, and the journal keeps writes in order."""
        with self._errors():
            if not self._sessions.count_documents(_held(claim)):
                raise claim_lost()
            wanted = {"session": claim.session, "request": request, "key": key}
            self._answers.update_one(wanted, {"$set": {"text": text}}, upsert=True)

    def forget_answers(self, session: str, request: str, keys: Collection[str] | None = None) -> None:
        among: Document = {} if keys is None else {"key": {"$in": list(keys)}}
        with self._errors():
            self._answers.delete_many({"session": session, "request": request} | among)

    def ids(self) -> list[str]:
        with self._errors():
            found = {head["_id"] for head in self._sessions.find({}, ["_id"])}
            for collection in (self._effects, self._keys, self._answers):
                found.update(document["_id"] for document in collection.aggregate([{"$group": {"_id": "$session"}}]))
        return sorted(found)

    def delete(self, claim: Claim) -> None:
        """The first write hides the session and the last removes it, so an interrupted delete can be repeated."""
        with self._errors():
            if not self._saves.update_one(_held(claim), {"$set": {"saved": 0}}).matched_count:
                raise claim_lost()
            self._parts.delete_many({"owner": claim.detail["owner"]})
            for collection in (self._answers, self._keys, self._effects):
                collection.delete_many({"session": claim.session})
            self._saves.delete_one(_held(claim))

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except DocumentTooLarge:  # only effects and answers are not cut into pieces
            raise StoreError(
                "MongoDB cannot keep an answer or an effect's result of over 16 MB. Return less."
            ) from None
        except PyMongoError as error:
            reason = str(error).partition(" (configured timeouts")[0].partition(", Timeout:")[0][:300]
            for password in filter(None, (self._password, unquote(self._password))):
                reason = reason.replace(password, HIDDEN)
            advice = "Check that MongoDB is running there and accepts this login, then try again."
            raise self._faults.unusable(reason, advice) from None


def _held(claim: Claim) -> Document:
    """A filter that matches the session only while this claim holds it."""
    return {"_id": claim.session, "holder": claim.holder}


def _from_now(seconds: float) -> Document:
    return {"$add": ["$$NOW", round(seconds * 1000)]}
