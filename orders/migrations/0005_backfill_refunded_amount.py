from django.db import migrations

# In 0.1.0, only "Confirm refund made by hand" wrote an admin log entry for a payment.
BACKFILL_REFUNDS = """
    UPDATE orders_payment SET refunded_amount = amount, refunded_manually = (
        provider = 'staff' OR CAST(id AS text) IN (
            SELECT object_id FROM django_admin_log
            JOIN django_content_type ON django_content_type.id = content_type_id
            WHERE app_label = 'orders' AND model = 'payment'
        )
    ) WHERE state = 'refunded'
"""


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0004_refund_status_and_grace_period"),
        ("admin", "0003_logentry_add_action_flag_choices"),
    ]

    operations = [migrations.RunSQL(BACKFILL_REFUNDS, migrations.RunSQL.noop)]
