"""Authentication and django-allauth settings, imported by seckill.settings."""

AUTHENTICATION_BACKENDS = [
    "allauth.account.auth_backends.AuthenticationBackend",
    "django.contrib.auth.backends.ModelBackend",  # Staff sign in to the admin by user name.
]
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_LOGIN_ON_EMAIL_CONFIRMATION = ACCOUNT_LOGIN_ON_PASSWORD_RESET = True
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_PRESERVE_USERNAME_CASING = False  # With True, each sign-up scans the user table for a unique name.
ACCOUNT_REAUTHENTICATION_REQUIRED = ACCOUNT_EMAIL_NOTIFICATIONS = True
ACCOUNT_ADAPTER = "seckill.accounts.adapter.AccountAdapter"
ACCOUNT_FORMS = {
    "signup": "seckill.accounts.forms.SignupForm",
    "reset_password": "seckill.accounts.forms.ResetPasswordForm",
}
# The per-key rate comes first, so that attempts that it rejects do not count against a shared IP address.
ACCOUNT_RATE_LIMITS = {
    # Keyed by account and client. The client is a known device, or else an IP address.
    "sign_in": "10/m/key,600/m/ip",
    "login_failed": "5/5m/key,100/m/ip",
    # Keyed by account. It bounds guessing from many IP addresses, and does not apply to a known device.
    "login_failed_on_account": "100/h/key",
    # Keyed by e-mail address.
    "sign_up": "3/m/key,100/m/ip",
    "confirmation_mail": "3/5m/key",
    "reset_password": "3/m/key,100/m/ip",
    "reset_password_from_key": "100/m/ip",
    # Replaced above: the first two count only by IP address, and the third drops a mail without an error.
    "login": None,
    "signup": None,
    "confirm_email": None,
}
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_REDIRECT_URL = "/"
