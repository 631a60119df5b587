"""The predefined staff groups. Each includes the permissions of the previous one."""

from django.apps import apps
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission

VIEWER = ["view_product", "view_sale", "view_stock", "view_ledgerentry"]
SUPPORT = [
    *VIEWER,
    *("view_order", "view_payment", "view_delivery", "view_user"),
    *("cancel_order", "pay_order", "refund_order"),
    *("ship_order", "change_delivery", "view_shippingrate"),
    "export_buyer",
]
MANAGER = [
    *SUPPORT,
    *("add_product", "change_product", "delete_product", "add_sale", "change_sale", "delete_sale"),
    *("steer_sale", "audit_sale", "export_order", "view_logentry"),
    *("view_heldlock", "view_removal", "force_release"),
    *("view_shopsettings", "change_shopsettings"),
    *("add_shippingrate", "change_shippingrate", "delete_shippingrate"),
    "erase_buyer",
]
ROLES = {"viewer": VIEWER, "support": SUPPORT, "manager": MANAGER}


def create_roles() -> None:
    for app in apps.get_app_configs():
        create_permissions(app, verbosity=0)  # Django creates them only after the last migration.
    for name, codenames in ROLES.items():
        group, _created = Group.objects.get_or_create(name=name)
        group.permissions.add(*Permission.objects.filter(codename__in=codenames))


def grant_new_permissions(*codenames: str) -> None:
    """For a migration. Unlike `create_roles`, it restores no group or permission that an owner removed."""
    for app in apps.get_app_configs():
        create_permissions(app, verbosity=0)
    for group in Group.objects.filter(name__in=ROLES):
        granted = set(codenames).intersection(ROLES[group.name])
        group.permissions.add(*Permission.objects.filter(codename__in=granted))
