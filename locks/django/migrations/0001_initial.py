from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Removal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(auto_now_add=True, verbose_name="time")),
                ("name", models.TextField(verbose_name="lock")),
                ("holder", models.TextField(verbose_name="holder")),
                (
                    "cause",
                    models.CharField(
                        choices=[
                            ("forced", "Released by force"),
                            ("no_expiry", "It has no expiry"),
                            ("silent", "No sign of life for twice its lease"),
                            ("too_long", "Past its longest hold"),
                        ],
                        max_length=16,
                        verbose_name="cause",
                    ),
                ),
                ("by", models.TextField(blank=True, verbose_name="by")),
            ],
            options={
                "verbose_name": "removed lock",
                "verbose_name_plural": "removed locks",
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="HeldLock",
            fields=[],
            options={
                "verbose_name": "held lock",
                "verbose_name_plural": "held locks",
                "permissions": [("force_release", "Can release a lock by force")],
                "proxy": True,
                "default_permissions": ["view"],
                "indexes": [],
                "constraints": [],
            },
            bases=("locks.removal",),
        ),
    ]
