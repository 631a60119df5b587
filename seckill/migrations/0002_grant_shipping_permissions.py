from django.db import migrations

from seckill.accounts.roles import grant_new_permissions


def grant_permissions(apps: object, schema_editor: object) -> None:
    rate_permissions = [f"{verb}_shippingrate" for verb in ("view", "add", "change", "delete")]
    grant_new_permissions("ship_order", "change_delivery", *rate_permissions)


class Migration(migrations.Migration):
    dependencies = [("seckill", "0001_initial")]

    operations = [migrations.RunPython(grant_permissions, migrations.RunPython.noop)]
