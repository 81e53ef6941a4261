"""A service's HTTP operations as actions."""

from remit.tools.connector.operation import Operation
from remit.tools.connector.service import Connector

__all__ = ["Connector", "Operation"]
