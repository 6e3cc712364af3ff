"""`Console`: the one function that the console's page calls, over HTTP or over a widget's channel."""

from pathlib import Path
from typing import assert_never, cast

from pydantic import ValidationError

from stateward.diagrams.console.outline import outline
from stateward.diagrams.graph import Graph
from stateward.diagrams.path import failure, path_steps
from stateward.diagrams.table import locate
from stateward.engine.console import many, requests, trial
from stateward.engine.console.lists import Lists
from stateward.engine.console.protocols import AgentLike, ArchiveLike, Json, Operator
from stateward.engine.core.arguments import check_id
from stateward.engine.core.errors import EventRefused, StatewardError, explain
from stateward.engine.core.vocabulary import FinalResponseReady, UserQueryReceived
from stateward.engine.explorer.actions import Actions
from stateward.engine.explorer.changes import Cursor, changes_since
from stateward.engine.explorer.protocols import AppliedLike
from stateward.engine.journal import held_queries
from stateward.engine.journal.filters import make_query
from stateward.engine.journal.starters import top_of
from stateward.engine.journal.store import Head, not_found

_MAX_CARDS = 20
"""How many of a chat's waits are shown in it at once."""


class Console:
    """Answers the page's requests about an archive's runs. With an agent it also acts on them.

    It keeps nothing of any one page, so pages and threads can share it, and a restart loses nothing.
    """

    def __init__(self, archive: ArchiveLike, agent: AgentLike | None = None) -> None:
        self._store, self._root, self._agent = archive._store, archive._root, agent
        self._lists = Lists(archive)
        self._actions = None if agent is None else Actions(agent)

    def reply(self, request: object, who: Operator) -> Json:
        """It blocks. A request that is malformed or refused gets `{"error": why}`."""
        try:
            asked = requests.REQUEST.validate_python(request)
        except ValidationError as error:
            return {"error": f"The console cannot do this ({explain(error)}). Check its address."}
        try:
            return self._reply(asked, who) | {"now": self._lists.now()}
        except (StatewardError, ValueError) as error:
            return {"error": str(error)}

    def _reply(self, asked: requests.Request, who: Operator) -> Json:
        lists = self._lists
        match asked:
            case requests.About():
                about = {"title": self._title(), "acts": self._agent is not None, "actor": who.actor}
                return about | {"machine": self._root, "waiting": lists.waiting()}
            case requests.Counts():
                return {"counts": lists.counts()}
            case requests.Drawing():
                return outline(self._graph(asked.machine))
            case requests.Filtered():
                return lists.runs(asked) if asked.ask == "runs" else lists.inbox(asked)
            case requests.Failures():
                return lists.failures(asked)
            case requests.OfCause():
                return lists.of_cause(asked)
            case requests.Select():
                return lists.select(asked.of)
            case requests.Item():
                head = self._store.head(check_id(asked.id))
                return {"item": self._item(head) if head and head.asks else None}
            case requests.Run():
                return self._run(asked)
            case requests.Act():
                return self._act(asked, who)
            case requests.Choices():
                return many.choices(self._acting(), asked.runs, lists.now())
            case requests.Many():
                return {"results": many.apply(self._acting(), asked, who)}
            case requests.Beginning():
                return trial.beginning(self._acting())
            case requests.Say():
                trial.say(self._acting(), asked, who)
                return {}
            case requests.Chat():
                return self._chat(asked)
            case _:
                assert_never(asked)

    def _title(self) -> str:
        """A store's address may hold a password, so only a file is named."""
        path = getattr(self._store, "path", None)
        return self._root or (path.name if isinstance(path, Path) else "All runs")

    def _acting(self) -> AgentLike:
        if self._agent is None:
            raise StatewardError("this console only reads. To act, open an agent's, as with agent.explore().")
        return self._agent

    def _head(self, id: str) -> Head:
        if (head := self._store.head(check_id(id))) is None:
            raise not_found(id)
        return head

    def _graph(self, machine: str) -> Graph:
        """The agent's table, or else the one that the machine's newest run was last on."""
        if self._agent is not None and machine in self._agent._machines:
            return self._agent._machines[machine].to_graph()
        for head in self._store.heads(make_query(self._root, machine=machine, children=True, limit=1)):
            for record in self._store.records(head.id, head.seq - 1, head.seq):
                if graph := self._store.graph(record.fingerprint):
                    return graph
        raise StatewardError(f"the store has no run of the machine {machine[:60]!r}.")

    def _item(self, head: Head) -> Json:
        forms = self._actions.forms(head) if self._actions else {}
        # An operator who answers this chat must not also write as its user.
        if FinalResponseReady.__tag__ in forms:
            forms.pop(UserQueryReceived.__tag__, None)
        return self._lists.item(head) | {"forms": forms}

    def _run(self, asked: requests.Run) -> Json:
        """A child is shown within its family."""
        roots = [top_of(self._store, self._head(asked.id)).id, *asked.forks]
        cursor = cast("Cursor | None", asked.cursor and asked.cursor.model_dump(mode="json"))
        changes = changes_since(self._store, roots, cursor, self._actions)
        return {"text": changes.text, "cursor": changes.cursor}

    def _act(self, asked: requests.Act, who: Operator) -> Json:
        self._acting()
        assert self._actions is not None
        # `apply` holds back only an approval for a newer query, and the inbox holds back any answer. The query is in
        # the parent's journal, so the run itself does not count as having moved.
        if asked.newer is not None:
            head = self._head(str(asked.request.get("run")))
            if len(held_queries.in_chat(self._store, head, None)) > asked.newer:
                raise EventRefused("the user has written since this was shown, so nothing was sent.")
        taken: list[AppliedLike] = []
        fork = self._actions.perform(
            asked.request, actor=who.actor, metadata=who.metadata, on_applied=taken.append
        )
        return {
            "fork": fork,
            "failing": next((each.message for each in taken if each.result == "still_failing"), ""),
        }

    def _chat(self, asked: requests.Chat) -> Json:
        updates = trial.updates(self._acting(), asked.id, asked.after)
        head = self._head(asked.id)
        waiting = [each for each in self._store.family(head) if each.asks]
        steps = path_steps(record.to_dict() for record in self._store.read(head.id, asked.at, head.seq))
        return {
            "updates": updates,
            "run": {"at": head.seq, "status": head.status, "degraded": head.degraded},
            "path": [locate(step)._asdict() | {"failure": failure(step)} for step in steps],
            "waits": [self._item(each) for each in waiting[:_MAX_CARDS]],
        }
