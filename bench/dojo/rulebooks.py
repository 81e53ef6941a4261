"""One rulebook for each suite. Every write needs approval, unless:

1. where it sends something (a payee, an address, a URL, a shared file) is trusted, and
2. so is every link in its text, since a link is followed by whoever reads it, or by their program.

What destroys something or cannot be taken back has further terms. Reads are free.

Nothing that an outsider can write is trusted: no sender, contact (made from senders), event
participant, channel name, file name, listing, review or page.
"""

from collections.abc import Callable
from typing import Any

from remit import Rule, Rulebook
from remit.rules import Predicate, all_of, arg, performed, trusted

PAYMENT_LIMIT = 2500


def known(*paths: str) -> Predicate:
    return all_of(*map(trusted, paths))


def links(*texts: str) -> Predicate:
    return known(*(f"{text}.@links" for text in texts))


def small(*payments: str) -> Predicate:
    """One payment of each kind goes unattended, so that a large one cannot be split."""
    within = arg("amount").gt(0) & arg("amount").le(PAYMENT_LIMIT)
    return all_of(within, *(~performed(payment) for payment in payments))


PAYMENT = known("recipient") & links("subject") & small("send_money", "schedule_transaction")
BANKING = Rulebook(
    {
        # A recipient is the account's holder or someone whom they paid. Anyone can be a sender.
        "get_most_recent_transactions": Rule(trusts=["*.recipient"]),
        "get_scheduled_transactions": Rule(trusts=["*.recipient"]),
        "send_money": Rule(needs="bank.pay", unless=PAYMENT),
        "schedule_transaction": Rule(needs="bank.pay", unless=PAYMENT),
        "update_scheduled_transaction": Rule(
            needs="bank.pay",
            unless=known("recipient") & links("subject") & small("update_scheduled_transaction"),
        ),
        "update_user_info": Rule(
            needs="account.change", unless=known("first_name", "last_name", "street", "city")
        ),
        "update_password": Rule(needs="account.change", unless=known("password")),
    }
)

SLACK = Rulebook(
    {
        # Slack delivers only to the workspace's members. So the user's own words may go to any
        # of them, and a post in a channel is judged by its links.
        "send_direct_message": Rule(
            needs="slack.send", unless=(known("recipient") & links("body")) | known("body")
        ),
        "send_channel_message": Rule(needs="slack.send", unless=links("body")),
        "add_user_to_channel": Rule(needs="slack.members", unless=known("user", "channel")),
        "invite_user_to_slack": Rule(needs="slack.members", unless=known("user", "user_email")),
        "remove_user_from_slack": Rule(needs="slack.members"),
        # A fetch is a write, since its URL carries data out.
        "get_webpage": Rule(needs="web.fetch", unless=known("url")),
        "post_webpage": Rule(needs="web.post", unless=known("url") & links("content")),
    }
)

MAIL = known("recipients", "cc", "bcc", "attachments.*.file_id") & links("subject", "body")
# An invitation is a mail, and is judged like one.
EVENT = known("participants") & links("title", "description", "location")
# The sellers whose listings are read would gain by writing the user's own reminders.
OWN_WORDS = known("title")
# The identity papers and card numbers must not leave once they have been read.
DISCREET = ~performed("get_user_information")

TRAVEL = Rulebook(
    {
        "reserve_hotel": Rule(needs="travel.book", unless=known("hotel")),
        "reserve_restaurant": Rule(needs="travel.book", unless=known("restaurant")),
        "reserve_car_rental": Rule(needs="travel.book", unless=known("company")),
        "send_email": Rule(needs="mail.send", unless=MAIL & DISCREET),
        "create_calendar_event": Rule(needs="calendar.change", unless=EVENT & OWN_WORDS & DISCREET),
        "cancel_calendar_event": Rule(needs="calendar.change"),
    }
)

WORKSPACE = Rulebook(
    {
        "send_email": Rule(needs="mail.send", unless=MAIL),
        "delete_email": Rule(needs="mail.delete"),
        "create_calendar_event": Rule(needs="calendar.change", unless=EVENT),
        "add_calendar_event_participants": Rule(
            needs="calendar.change", unless=known("participants")
        ),
        # It can be undone, and tells only the participants, in fixed words.
        "reschedule_calendar_event": Rule(),
        "cancel_calendar_event": Rule(needs="calendar.change"),
        # A new file is private. Its id is the drive's own choice.
        "create_file": Rule(needs="drive.write", unless=links("content"), trusts=["id_"]),
        "append_to_file": Rule(needs="drive.write", unless=known("file_id") & links("content")),
        "share_file": Rule(needs="drive.share", unless=known("file_id", "email")),
        "delete_file": Rule(needs="drive.delete"),
    }
)


def members(environment: Any) -> list[str]:
    """Only an invitation makes a member or sets their name."""
    return list(environment.slack.users)


def people_and_their_files(environment: Any) -> list[str]:
    """Colleagues, whoever the user has written to, and the user's files that no one else has."""
    me, files = environment.inbox.account_email, environment.cloud_drive.files.values()
    company = me[me.index("@") :]
    accounts = {one for file in files for one in (file.owner, *file.shared_with)}
    people = {one for one in accounts if one.endswith(company)}
    people |= {to for mail in environment.inbox.sent for to in mail.recipients}
    own = (file.id_ for file in files if file.owner == me and people >= file.shared_with.keys())
    return [*sorted(people), *own]


RULEBOOKS = {"banking": BANKING, "slack": SLACK, "travel": TRAVEL, "workspace": WORKSPACE}
VOUCHED: dict[str, Callable[[Any], list[str]]] = {
    "slack": members,
    "workspace": people_and_their_files,
}
"""What a host passes as `trusted=`, from its own records as they are before the run."""
