"""A simulation, a puzzle and reports, which share no code with python.py."""
import bisect
import configparser
import dataclasses
import pprint
import shlex
import string


@dataclasses.dataclass(order=True)
class Account:
    balance: int
    owner: str

    def withdraw(self, amount):
        if amount > self.balance:
            raise ValueError(self.owner)
        self.balance -= amount
        return amount

    @property
    def interest(self):
        return self.balance * 0.01


def queens(size, placed=()):
    if len(placed) == size:
        yield placed
    for column in set(range(size)) - set(placed):
        if all(abs(column - other) != len(placed) - row for row, other in enumerate(placed)):
            yield from queens(size, placed + (column,))


def work():
    accounts = [Account(n * 37 % 1000, "owner %d" % n) for n in range(500)]
    refused, amounts = {}, []
    for step in range(15000):
        try:
            accounts[step * 7 % 500].balance += accounts[step * step % 499].withdraw(step % 90)
        except ValueError as error:
            refused[str(error)] = refused.get(str(error), 0) + 1
        if step % 8 == 0:
            bisect.insort(amounts, accounts[step % 500].interest)
    section = string.Template("[$owner]\nbalance = $balance\ncommand = pay --to '$owner' -n 3\n")
    parser = configparser.ConfigParser()
    parser.read_string("".join(section.substitute(vars(account)) for account in sorted(accounts)))
    commands = {name.title(): shlex.split(parser[name]["command"]) for name in parser.sections()}
    return pprint.pformat([commands, refused, amounts[::100], list(queens(7))])
